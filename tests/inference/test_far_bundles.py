"""With a backend that detects white squares exactly, and gives those under 12 pixels a low score."""

import cv2
import numpy as np
import pytest

from densecount.core.boxes import compute_pairwise_iou
from densecount.core.detections import Detections
from densecount.inference.backend import Backend
from densecount.inference.card import ModelCard
from densecount.inference.predictor import Predictor
from densecount.inference.resize import ObjectScale
from densecount.inference.source import ImageSource

SIZE = (2400, 1600)
CARD = ModelCard(
    classes=("a",),
    resize=ObjectScale(object_size=30, usual_pixels=600 * 400),
    threshold=0.5,
    typical_score=0.9,
    packed=True,
)


class SquareBackend(Backend):
    def __init__(self, max_cue_count=1000):
        self.max_cue_count, self.pixel_counts = max_cue_count, []

    def predict_batch(self, images, min_score):
        [image] = images
        self.pixel_counts.append(image[..., 0].size)
        x, y, width, height, _ = cv2.connectedComponentsWithStats((image[..., 0] > 128).view(np.uint8))[2][1:].T
        is_cue = np.maximum(width, height) < 12
        detections = Detections.from_arrays(np.c_[x, y, x + width, y + height], np.where(is_cue, 0.05, 0.9))
        return [detections[~is_cue | (is_cue.cumsum() <= self.max_cue_count)].filter_by_score(min_score)]


def make_grid(left, top, side, count):
    corners = np.mgrid[:count, :count].reshape(2, -1).T * round(1.3 * side) + (left, top)
    return np.hstack([corners, corners + side])


def draw_boxes(boxes):
    pixels = np.zeros((*SIZE[::-1], 3), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 255
    return pixels


@pytest.mark.parametrize("max_cue_count", [1000, 8])
@pytest.mark.parametrize("far_corner", [(1500, 500), (1956, 0)])
def test_each_far_object_is_counted_once_even_if_few_give_a_cue(max_cue_count, far_corner):
    boxes = np.vstack([make_grid(100, 100, 120, 5), make_grid(*far_corner, 32, 10)])
    detections = Predictor(CARD, SquareBackend(max_cue_count)).detect_objects(draw_boxes(boxes))
    assert len(detections) == len(boxes)
    assert compute_pairwise_iou(boxes.astype(np.float32), detections.boxes).max(1).min() > 0.8


def test_scattered_small_objects_are_not_a_bundle():
    scattered = make_grid(1500, 500, 64, 6) + np.array([0, 0, -32, -32])
    assert (
        len(Predictor(CARD, SquareBackend()).detect_objects(draw_boxes([*make_grid(100, 100, 120, 5), *scattered])))
        == 25
    )


def test_a_central_probe_saves_the_pass_at_the_wrong_scale():
    backend = SquareBackend()
    assert len(Predictor(CARD, backend).detect_objects(draw_boxes(make_grid(760, 360, 60, 12)))) == 144
    assert 600 * 400 not in backend.pixel_counts
    assert backend.pixel_counts.count(1200 * 800) == 1


def test_an_image_without_objects_is_searched_in_fewer_pixels_than_it_has():
    backend = SquareBackend()
    assert not len(Predictor(CARD, backend).detect_objects(draw_boxes([])))
    assert sum(backend.pixel_counts) < 0.7 * SIZE[0] * SIZE[1]


@pytest.mark.parametrize("side", [12, 20])
def test_a_lone_bundle_of_tiny_objects_is_counted_in_one_large_pass(side):
    backend, pixels = SquareBackend(), draw_boxes(make_grid(96, 96, side, 10))[:800, :1200]
    assert len(Predictor(CARD, backend).detect_objects(pixels)) == 100
    assert sum(backend.pixel_counts) < 2 * 800 * 1200 * (30 / side) ** 2


def test_a_lone_bundle_of_four_tiny_objects_is_counted():
    pixels = draw_boxes(make_grid(96, 96, 12, 2))[:800, :1200]
    assert len(Predictor(CARD, SquareBackend()).detect_objects(pixels)) == 4


def test_a_crop_of_a_huge_image_is_cut_from_a_reduced_copy(monkeypatch):
    monkeypatch.setattr("densecount.inference.source.MAX_CROP_SOURCE_PIXELS", 1_000_000)
    pixels, box = ImageSource(draw_boxes([])).get_crop(np.array([[901, 501, 1199, 799]], np.float32), 1)
    assert (box.tolist(), pixels.shape) == ([[900, 500, 1200, 800]], (300, 300, 3))


def test_a_crop_shows_the_box_that_it_reports():
    source = ImageSource(draw_boxes([(1000, 600, 1100, 700)]))
    pixels, box = source.get_crop(np.array([[901, 501, 1199, 799]], np.float32), 0.4)
    assert (box.tolist(), pixels.shape) == ([[900, 500, 1200, 800]], (120, 120, 3))
    assert (pixels[..., 0] > 128).sum() == pytest.approx(40 * 40, rel=0.05)
