import numpy as np
import pytest

from densecount.core.detections import Detections
from densecount.inference.example_predictor import _merge_far_scale, _merge_near_scale

THRESHOLD = 0.25


@pytest.mark.parametrize(("merge_scale", "side"), [(_merge_far_scale, 16), (_merge_near_scale, 60)])
@pytest.mark.parametrize("scores", [(0.1, 0.2), (0.2, 0.1), (0.2, 0.9), (0.9, 0.2)])
def test_an_object_detected_at_two_scales_has_one_detection_at_any_threshold(merge_scale, side, scores):
    box = np.array([0, 0, side, side])
    primary, secondary = Detections.from_arrays(box, scores[0]), Detections.from_arrays(box + 1, scores[1])
    assert merge_scale(primary, secondary, THRESHOLD).scores.tolist() == pytest.approx([max(scores)])
