"""How much of a stage the teacher spends on labelling."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from densecount.core.dataset import ImageInfo, TrainingData
from densecount.core.detections import Detections
from densecount.engine.methods.base import MethodContext
from densecount.engine.methods.distillation import Distillation, DistillationSettings
from densecount.engine.methods.pseudo_labeler import PseudoLabeler
from densecount.engine.step_info import StepInfo
from densecount.inference.backend import ENCODER_TILING, Backend
from densecount.inference.card import ModelCard
from densecount.inference.predictor import Predictor
from densecount.inference.resize import ObjectScale

UNLABELLED_SLOT_COUNT = 6


class RecordingBackend(Backend):
    """Detects 16 objects of the expected size in each tile, with `score`."""

    tiling, pixel_count = ENCODER_TILING, 0

    def __init__(self, score):
        corners = 40 * np.mgrid[1:5, 1:5].reshape(2, -1).T
        self.detections = Detections.from_arrays(np.hstack([corners, corners + 32]), score)

    def predict_batch(self, images, min_score):
        self.pixel_count += sum(image[..., 0].size for image in images)
        return [self.detections.filter_by_score(min_score) for _ in images]


def run_stage(directory, backend, image_side, working_side, step_count, threshold=0.4):
    """Returns the method, after its steps on 40 square images."""
    Image.new("RGB", (image_side, image_side)).save(path := directory / "image.jpg")
    resize = ObjectScale(object_size=32, usual_pixels=working_side**2)
    card = ModelCard(classes=("object",), resize=resize, threshold=threshold, typical_score=0.9)
    data = TrainingData(classes=card.classes, labelled=(), unlabelled=(ImageInfo(path, (image_side, image_side)),) * 40)
    context = MethodContext(torch.nn.Linear(1, 1), data, card, 0, None, 0, PseudoLabeler(Predictor(card, backend)))
    method = Distillation(DistillationSettings(), context)
    for step in range(step_count):
        method.prepare_step(step_info := StepInfo(step, 0))
        method.finish_step(SimpleNamespace(images=range(UNLABELLED_SLOT_COUNT), labelled_count=0, step_info=step_info))
    return method


@pytest.mark.parametrize(("side", "expected_count"), [(500, 20), (1000, 11), (2000, 5)])
def test_larger_images_are_labelled_less_often(tmp_path, side, expected_count):
    method = run_stage(tmp_path, RecordingBackend(0.9), side, side, 330)
    assert (len(method.unlabelled), method.is_warming_up()) == (expected_count, False)


def test_an_image_without_objects_is_not_searched_at_full_size(tmp_path):
    backend = RecordingBackend(0)
    method = run_stage(tmp_path, backend, 3000, 500, 1)
    assert (len(method.pool), method.unlabelled) == (1, [])
    assert backend.pixel_count < 3_000_000


def test_a_low_count_threshold_adds_no_ignored_regions(tmp_path):
    [image] = run_stage(tmp_path, RecordingBackend([0.9] * 15 + [0.3]), 500, 500, 1, threshold=0.2).unlabelled
    assert set(image.labels.crowd.tolist()) == {False}
