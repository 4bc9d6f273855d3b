import numpy as np
import pytest

from densecount.core.dataset import Labels
from densecount.core.detections import Detections
from densecount.evaluation.calibration import calibrate_range
from densecount.inference.card import ModelCard
from densecount.inference.count_range import Margins
from densecount.inference.multiscale import Prediction
from densecount.inference.resize import Square
from densecount.inference.result import BLUR_WARNING, NO_DETECTIONS_WARNING, WIDE_RANGE_WARNING, Count

CARD = ModelCard(classes=("a",), resize=Square(side=9), threshold=0.5, typical_score=0.9)


def make_detections(sure_count, doubtful_count=0, near_miss_count=0):
    scores = np.repeat([0.9, 0.55, 0.45, 0.1], [sure_count, doubtful_count, near_miss_count, 5])
    return Detections.from_arrays([(30 * index, 0, 30 * index + 20, 20) for index in range(len(scores))], scores)


def make_count(detections, **options):
    return Count.from_prediction(Prediction(detections, **options), CARD.threshold, CARD, (9000, 100))


def test_doubtful_objects_lower_the_range_and_near_misses_raise_it():
    clear, doubtful, missed = (make_count(make_detections(*counts)).range for counts in ([100], [70, 30], [100, 0, 30]))
    assert clear[0] < 100 < clear[1]
    assert clear[0] - doubtful[0] > doubtful[1] - clear[1] > 0
    assert missed[1] - clear[1] > clear[0] - missed[0] >= 0


@pytest.mark.parametrize("sure_count", [1, 5, 100, 250])
def test_a_count_of_confident_objects_has_no_warning_even_if_blurred_or_truncated(sure_count):
    count = make_count(make_detections(sure_count), sharpness=0.3)
    assert (count.warnings, count.is_truncated) == ((), True)


def test_a_wide_range_warns_and_names_blur_as_its_cause():
    detections = make_detections(80, 20, 20)
    assert make_count(detections).warnings == (WIDE_RANGE_WARNING,)
    assert make_count(detections, sharpness=0.3).warnings == (WIDE_RANGE_WARNING, BLUR_WARNING)


def test_the_range_of_a_count_of_0_includes_rejected_detections():
    assert make_count(make_detections(0)).range == (0, 0)
    count = make_count(make_detections(40), rejection_reason="isolated")
    assert (count.range, count.warnings) == ((0, 40), (NO_DETECTIONS_WARNING,))


def calibrate_on_errors(errors, are_held_out, count=100):
    detections = make_detections(count)
    boxes = np.tile(detections.boxes[:count], (2, 1))
    labels = [Labels.from_arrays(boxes[: count + error]) for error in errors]
    return calibrate_range(CARD, labels, [detections] * len(errors), are_held_out)


@pytest.mark.parametrize(("count", "deviation"), [(100, 2.5), (100, 8), (20, 2)])
def test_a_range_calibrated_on_held_out_images_covers_90_percent_of_new_ones(count, deviation):
    errors = np.random.default_rng(0).normal(0, deviation, 1100).round().astype(int).clip(-18)
    card, true_counts = calibrate_on_errors(errors[:200], True, count), count + errors[200:]
    low, high = Margins.from_scores(make_detections(count).scores, 0.5, card).range
    assert ((low <= true_counts) & (true_counts <= high)).mean() == pytest.approx(0.91, abs=0.06)


def test_training_images_and_few_held_out_images_widen_a_range_but_never_narrow_it():
    assert calibrate_on_errors([0] * 20, True).range_factor < 1
    assert calibrate_on_errors([0] * 20, False).range_factor == calibrate_on_errors([0] * 5, True).range_factor == 1
    assert calibrate_on_errors([40] * 5, False).range_factor > 3
