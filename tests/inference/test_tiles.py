import cv2
import numpy as np
import pytest

from densecount.core.detections import Detections
from densecount.inference.backend import Backend, Tiling
from densecount.inference.tiles import TiledBackend


def test_every_object_is_detected_once_even_if_tiles_disagree_on_its_position():
    rng, shapes = np.random.default_rng(0), []

    class ComponentFinder(Backend):
        def predict_batch(self, images, _):
            (pixels,) = images
            shapes.append(pixels.shape[:2])
            rows = cv2.connectedComponentsWithStats(np.ascontiguousarray(pixels[..., 0]))[2][1:, :4]
            boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:]])
            return [Detections.from_arrays(boxes + np.tile(rng.uniform(-2, 2, 2), 2))]

    pixels, corners = np.zeros((2700, 4000, 3), np.uint8), []
    for y in range(0, 2670, 37):
        for x in range(y % 31, 3970, 37):
            pixels[y : y + 30, x : x + 30] = 1
            corners.append((x, y))
    detections = TiledBackend(ComponentFinder())(pixels, 0)
    assert len(detections) == len(corners) > 7000
    assert np.abs(detections.boxes[:, 2:] - detections.boxes[:, :2] - 30).max() < 0.01
    assert (len(shapes), np.max(shapes) <= Tiling.max_core_size + 2 * Tiling.margin) == (12, True)


class TwoTileBackend(Backend):
    """For an image 2560 px wide, whose tiles start at x = 0 and x = 1184. Detections are in the image's pixels."""

    max_batch_pixels = 10**6

    def __init__(self, left_detections, right_detections):
        offset = np.float32([1184, 0, 1184, 0])
        self.results = [left_detections, right_detections.replace_boxes(right_detections.boxes - offset)]

    def predict_batch(self, images, min_score):
        assert [image.shape for image in images] == [(100, 1376, 3)] * 2
        return [detections.filter_by_score(min_score) for detections in self.results]


def merge_two_tiles(left_spans, right_spans):
    """Each span is (x1, x2, score). Returns the sorted x1 of the merged detections. The seam is at x = 1280."""
    left, right = (
        Detections.from_arrays([(x1, 0, x2, 30) for x1, x2, _ in spans], [score for *_, score in spans])
        for spans in (left_spans, right_spans)
    )
    return sorted(
        TiledBackend(TwoTileBackend(left, right))(np.zeros((100, 2560, 3), np.uint8), 0.5).boxes[:, 0].tolist()
    )


@pytest.mark.parametrize(
    ("left_spans", "right_spans", "expected"),
    [
        pytest.param([(1260, 1290, 0.9)], [(1270, 1300, 0.8)], [1260], id="the left duplicate scores higher"),
        pytest.param([(1260, 1290, 0.8)], [(1270, 1300, 0.9)], [1270], id="the right duplicate scores higher"),
        pytest.param([(1255, 1285, 0.9)], [(1275, 1305, 0.8)], [1255, 1275], id="neighbours with IoU 0.2"),
        pytest.param([(1250, 1280, 0.9), (1255, 1285, 0.8)], [], [1250, 1255], id="an overlap within one tile"),
        pytest.param([(1300, 1330, 0.9)], [(1200, 1230, 0.9)], [], id="in the margins"),
        pytest.param([(-40, 10, 0.9)], [(2550, 2600, 0.9)], [-40, 2550], id="centres outside the image"),
        pytest.param([(10, 40, 0.4)], [(2000, 2030, 0.5)], [2000], id="below min_score"),
    ],
)
def test_the_merge_drops_only_duplicates_and_margin_detections(left_spans, right_spans, expected):
    assert merge_two_tiles(left_spans, right_spans) == expected


def test_tile_origins_are_aligned_to_the_network_stride():
    origins = []

    class OriginRecorder(Backend):
        def predict_batch(self, images, _):
            origins.extend(image.item(0) for image in images)
            return [Detections.from_arrays()] * len(images)

    TiledBackend(OriginRecorder())(np.arange(3001).reshape(1, -1, 1), 0)
    assert [origin % 32 for origin in origins] == [0, 0, 0]
