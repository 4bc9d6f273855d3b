import math
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

from densecount.core.dataset import ImageInfo, LabelledImage, Labels, TrainingData
from densecount.core.detections import Detections
from densecount.core.images import load_image
from densecount.engine.training import calibration
from densecount.engine.training.unseen_images import UnseenDetections
from densecount.inference.backend import Backend, Tiling
from densecount.inference.card import ModelCard
from densecount.inference.predictor import Predictor
from densecount.inference.resize import Square

SIDE = 600
BOXES = [(20 * index, 0, 20 * index + 10, 10) for index in range(30)]
TYPICAL_SCORES, FOREIGN_SCORES = [0.8] * 20 + [0.5, 0.49, 0.46, 0.43, 0.4, 0.3], [0.55] * 30


@pytest.mark.parametrize("first_call_seconds", [0, 5])
def test_the_time_estimate_ignores_one_huge_image_and_a_slow_first_call(monkeypatch, first_call_seconds):
    images = tuple(LabelledImage(None, (side, side), Labels.from_arrays([])) for side in (1000, *[100] * 9))
    durations = []

    def detect_image(calibrator, image, backend):
        durations.append(math.prod(image.size) / 1e6 + (0 if durations else first_call_seconds))

    monkeypatch.setattr(calibration, "time", SimpleNamespace(monotonic=lambda: sum(durations)))
    monkeypatch.setattr(calibration.Calibrator, "_detect_image", detect_image)
    feed, data = (
        SimpleNamespace(compute_working_size=lambda image: image.size, load=lambda *_: None),
        TrainingData(classes=("a",), labelled=images),
    )
    detector = torch.nn.Linear(1, 1)
    detector.tiling = Tiling()
    assert calibration.Calibrator(detector, feed, data, ()).measure_timing() == pytest.approx((0.109, 1.09))
    timing = calibration.Calibrator(detector, feed, data, (), unseen_images=images[:2]).measure_timing()
    assert timing == pytest.approx((0.109, 1.09 + 2 * calibration.PASSES_PER_UNSEEN_IMAGE * 0.01))


class ScriptedBackend(Backend):
    """An image's first pixel is the index of its scores. With `is_multiclass`, all after 20 are of class 1."""

    def __init__(self, score_lists, is_multiclass):
        self.score_lists, self.classes = score_lists, [0] * 20 + [int(is_multiclass)] * 10

    def predict_batch(self, images, min_score):
        score_lists = (self.score_lists[image[0, 0, 0]] for image in images)
        results = (Detections.from_arrays(BOXES[: len(each)], each, self.classes[: len(each)]) for each in score_lists)
        return [detections.filter_by_score(min_score) for detections in results]


@pytest.fixture
def calibrate(monkeypatch, tmp_path):
    """Calibrates on a memorised image of 20 objects, and on an unseen image for each list of scores.

    With `rare_scores`, it has 6 objects of a second class, and 3 of the 20 detections are false positives.
    """

    def calibrate(unseen_score_lists, deadline=math.inf, rare_scores=()):
        backend, images = ScriptedBackend([[0.9] * 20 + [*rare_scores], *unseen_score_lists], bool(rare_scores)), []
        rows, classes = (slice(3, 26), ("a", "b")) if rare_scores else (slice(20), ("a",))
        for index in range(len(backend.score_lists)):
            images.append(ImageInfo(tmp_path / f"{index}.png", (SIDE, SIDE)))
            Image.new("RGB", (SIDE, SIDE), (index, 0, 0)).save(images[-1].path)
        monkeypatch.setattr(calibration, "TorchBackend", lambda _: backend)
        labelled = LabelledImage(images[0].path, images[0].size, Labels.from_arrays(BOXES, backend.classes)[rows])
        card = ModelCard(classes=classes, resize=Square(side=SIDE), threshold=0)
        feed = SimpleNamespace(resize=card.resize, compute_working_size=lambda image: image.size, load=load_image)
        detector = Mock(min_threshold_ratio=0, **{"eval.side_effect": lambda: detector})
        data = TrainingData(classes=classes, labelled=(labelled,))
        calibrator = calibration.Calibrator(detector, feed, data, (), None, 1, images[1:], deadline)
        card, _ = calibrator.calibrate_detector(card, None)
        return card.threshold, calibrator.describe_images(), calibrator.estimate_error(card, None)

    return calibrate


def test_false_positives_in_the_unseen_images_raise_the_threshold(calibrate):
    assert calibrate([])[0] < 0.5
    threshold, description, estimate = calibrate([TYPICAL_SCORES] * 3 + [FOREIGN_SCORES])
    assert (threshold > 0.5, description) == (True, "1 training and 3 unseen photos")
    assert (estimate.unseen_photos, estimate.rejected_photos, estimate.error_percent > 0) == (3, 1, True)


@pytest.mark.parametrize(("rare_score", "is_refined"), [(0.5, False), (0.9, True)])
def test_the_unseen_images_do_not_raise_the_threshold_above_a_rare_class(calibrate, rare_score, is_refined):
    threshold, description, _ = calibrate([TYPICAL_SCORES] * 3, rare_scores=[rare_score] * 6)
    assert (threshold > 0.5, "unseen" in description) == (is_refined, is_refined)


def test_a_minority_of_the_unseen_images_gives_no_threshold_and_no_estimate(calibrate):
    threshold, description, estimate = calibrate([TYPICAL_SCORES] * 2 + [FOREIGN_SCORES] * 3)
    assert (threshold, description) == calibrate([])[:2]
    assert (estimate.rejected_photos, estimate.error_percent) == (3, None)


def test_after_the_deadline_only_two_unseen_images_are_detected(calibrate):
    assert calibrate([TYPICAL_SCORES] * 5, deadline=0)[2].unseen_photos == 2


def test_the_count_change_is_absolute_and_uses_each_models_threshold(tmp_path):
    images = [ImageInfo(tmp_path / f"{index}.png", (SIDE, SIDE)) for index in range(2)]
    for index, image in enumerate(images):
        Image.new("RGB", image.size, (index, 0, 0)).save(image.path)
    unseen = UnseenDetections(dict.fromkeys(images, Detections.from_arrays(BOXES[:20], 0.9)))
    initial_card = ModelCard(classes=("a",), resize=Square(side=SIDE), threshold=0.3)
    initial_predictor = Predictor(initial_card, ScriptedBackend([[0.4] * 23, [0.4] * 19], False))
    assert unseen.compute_count_change(0.5, initial_predictor, math.inf) == 100 * (3 + 1) / 40
