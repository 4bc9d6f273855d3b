import cv2
import numpy as np
import pytest

from densecount.core.detections import Detections
from densecount.inference.blur import THRESHOLD_EXPONENT, compensate_scores, measure_sharpness
from densecount.rendering import render_scene


@pytest.mark.parametrize("sigmas", [(3, 3), (4, 0.3), (0.3, 4)])
def test_blur_along_either_axis_lowers_the_sharpness(sigmas):
    scene = render_scene(3, "bars", (320, 240), 30, is_natural=True)
    blurred = cv2.GaussianBlur(scene.pixels, (0, 0), sigmaX=sigmas[0], sigmaY=sigmas[1])
    assert measure_sharpness(scene.pixels, scene.labels.boxes, 30) > 0.95
    assert measure_sharpness(blurred, scene.labels.boxes, 30) < 0.5


@pytest.mark.parametrize("box", [(0, 0, 64, 64), (10, 10, 12, 12), (-20, -20, -5, -5)])
def test_a_uniform_or_tiny_region_is_not_blurred(box):
    assert measure_sharpness(np.zeros((64, 64, 3), np.uint8), np.array([box], np.float32), 30) == 1


def test_compensation_maps_a_lower_threshold_to_the_models():
    detections = Detections.from_arrays([(0, 0, 1, 1)] * 4, [0, 0.1, 0.2, 1])
    np.testing.assert_allclose(
        compensate_scores(detections, 0.5 ** (1 / THRESHOLD_EXPONENT), 0.4).scores, [0, 0.2, 0.4, 1], rtol=1e-6
    )
    assert compensate_scores(detections, 1, 0.4) is detections
