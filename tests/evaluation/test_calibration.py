from dataclasses import replace

import numpy as np
import pytest

from densecount.core.dataset import LabelledImage, Labels, TrainingData
from densecount.core.detections import Detections
from densecount.evaluation.calibration import (
    calibrate_threshold,
    compute_log_size_ratios,
    count_missing_labels,
    drop_partially_labelled_images,
    estimate_error_percent,
    select_calibration_images,
    select_threshold,
)
from densecount.evaluation.count_error import UnseenPredictions
from densecount.inference.card import ModelCard
from densecount.inference.resize import Square

BOXES = [(20 * index, 0, 20 * index + 10, 10) for index in range(30)]
DETECTIONS = Detections.from_arrays(BOXES, [0.9] * 10 + [0.6] * 10 + [0.2] * 10)
CARD = ModelCard(classes=("a",), resize=Square(side=9), threshold=0)


def test_the_threshold_lies_midway_between_true_and_false_positives():
    card = calibrate_threshold(CARD, [Labels.from_arrays(BOXES[:20])], [DETECTIONS])
    assert (round(card.threshold, 1), card.typical_score) == (0.4, 0.75)


def test_undetected_objects_do_not_lower_the_threshold_into_the_noise():
    detections = Detections.from_arrays(BOXES, [0.9] * 14 + [0.08] * 16)
    assert calibrate_threshold(CARD, [Labels.from_arrays(BOXES)], [detections]).threshold == 0.27


def test_a_partially_labelled_image_is_reported_and_does_not_move_the_threshold():
    complete, partial = Labels.from_arrays(BOXES[:20]), Labels.from_arrays(BOXES[:8])
    assert [
        count_missing_labels(labels, DETECTIONS[:20]) for labels in (complete, Labels.from_arrays(BOXES[:18]), partial)
    ] == [
        0,
        0,
        12,
    ]
    assert calibrate_threshold(CARD, [complete, complete, partial], [DETECTIONS] * 3) == calibrate_threshold(
        CARD, [complete], [DETECTIONS]
    )


def test_the_size_correction_is_per_axis_and_requires_30_matches():
    labels = Labels.from_arrays([[30 * index, 0, 30 * index + 20, 20] for index in range(40)])
    detections = Detections.from_arrays(labels.boxes + np.array([1, 0, -1, 5]))
    np.testing.assert_allclose(np.exp(compute_log_size_ratios([labels], [detections])), [20 / 18, 20 / 25], rtol=1e-5)
    assert not compute_log_size_ratios([labels], [detections[:5]]).any()


def make_detections(*scores):
    return Detections.from_arrays(BOXES[: len(scores)], scores)


def test_an_error_in_one_of_ten_images_is_within_the_tolerance():
    predictions = [make_detections(0.805, 0.205)] * 9 + [make_detections(0.805, 0.605, 0.205)]
    assert select_threshold([Labels.from_arrays(BOXES[:1])] * 10, predictions) == 0.505  # the median of 0.21 to 0.8


def test_the_tolerance_is_proportional_to_the_minimum_error():
    # The error is 10 up to a threshold of 0.3, 11 up to 0.5, and 15 up to 0.9.
    detections = make_detections(*[0.905] * 5, *[0.505] * 4, 0.305)
    assert select_threshold([Labels.from_arrays(BOXES[:20])], [detections]) == 0.275


def test_a_score_equal_to_the_threshold_is_counted_and_a_crowd_region_is_not():
    labels = Labels.from_arrays(BOXES[:2], crowd=[False, True])
    assert select_threshold([labels], [make_detections(0.5, 0.25)]) == 0.38  # the median of 0.26 to 0.5


@pytest.mark.parametrize(("threshold", "expected_typical_score"), [(0.1, 0.6), (0.7, 0.9), (0.95, None)])
def test_a_given_threshold_is_saved_with_the_median_score_above_it(threshold, expected_typical_score):
    card = calibrate_threshold(CARD, [Labels.from_arrays(BOXES[:20])], [DETECTIONS], threshold)
    assert (card.threshold, card.typical_score) == (threshold, expected_typical_score)


@pytest.mark.parametrize(("complete_count", "expected_count"), [(2, 2), (1, 2), (0, 1)])
def test_a_partially_labelled_image_is_dropped_only_from_a_complete_majority(complete_count, expected_count):
    ground_truth = [Labels.from_arrays(BOXES[:20])] * complete_count + [Labels.from_arrays(BOXES[:8])]
    kept_labels, kept_predictions = drop_partially_labelled_images(ground_truth, [DETECTIONS] * len(ground_truth), 0.5)
    assert len(kept_labels) == len(kept_predictions) == expected_count


@pytest.mark.parametrize(
    ("label_count", "detection_count", "expected"), [(5, 10, 5), (6, 10, 0), (23, 30, 7), (25, 30, 0)]
)
def test_missing_labels_require_5_detections_and_20_percent(label_count, detection_count, expected):
    assert count_missing_labels(Labels.from_arrays(BOXES[:label_count]), DETECTIONS[:detection_count]) == expected


def test_imprecise_labels_and_images_with_a_crowd_region_have_no_missing_labels():
    assert count_missing_labels(Labels.from_arrays(np.array(BOXES) + 6), DETECTIONS) == 0
    assert count_missing_labels(Labels.from_arrays(BOXES[:2], crowd=[False, True]), DETECTIONS) == 0


def test_an_outlier_does_not_change_the_size_correction():
    detections = Detections.from_arrays([(0, 0, 6, 10), *BOXES[1:]])
    assert compute_log_size_ratios([Labels.from_arrays(BOXES)], [detections]).tolist() == [0, 0]


def make_images(class_indices):
    return tuple(
        LabelledImage(None, (9, 9), Labels.from_arrays(BOXES[0], class_index)) for class_index in class_indices
    )


def test_calibration_uses_10_validation_images_alone_and_fewer_with_the_training_images():
    data = TrainingData(classes=("a",), labelled=make_images([0] * 3), validation=make_images([0] * 10))
    assert select_calibration_images(data) == data.validation
    data = replace(data, validation=data.validation[:9])
    assert select_calibration_images(data) == data.validation + data.labelled


def test_every_one_of_a_few_validation_images_is_used_beside_many_training_images():
    data = TrainingData(classes=("a",), labelled=make_images([0] * 400), validation=make_images([0] * 9))
    assert select_calibration_images(data) == data.validation + data.labelled[::10]


@pytest.mark.parametrize(
    ("object_scores", "false_positive_scores", "expected_direction"),
    [((0.7, 0.85), (0.1, 0.45), 1), ((0.45, 0.85), (0.1, 0.2), -1), ((0.56, 0.72), (0.1, 0.4), 0)],
)
def test_the_threshold_moves_towards_the_gap_in_the_scores_of_unseen_images(
    object_scores, false_positive_scores, expected_direction
):
    labels, memorised = [Labels.from_arrays(BOXES[:20])], [make_detections(*[0.9] * 20)]
    card = calibrate_threshold(CARD, labels, memorised)
    detections = make_detections(*np.linspace(*object_scores, 20), *np.linspace(*false_positive_scores, 10))
    unseen = UnseenPredictions([detections], card.threshold, card.typical_score)
    threshold = calibrate_threshold(card, labels, memorised, unseen=unseen).threshold
    assert len(detections.filter_by_score(threshold)) == 20
    assert np.sign(round(threshold - card.threshold, 1)) == expected_direction


def test_the_estimated_error_adds_the_unseen_images_ambiguous_detections_to_the_training_error():
    card, labels = CARD.model_copy(update={"threshold": 0.5}), [Labels.from_arrays(BOXES[:20])]
    predictions = [make_detections(*[0.8] * 19)]
    # 10 are counted, and 5 score within an eighth of the typical score of the threshold.
    unseen = UnseenPredictions([make_detections(*[0.8] * 8, 0.58, 0.52, 0.48, 0.45, 0.42, 0.35)], 0.5, 0.8)
    assert estimate_error_percent(card, labels, predictions, None) == 5
    assert estimate_error_percent(card, labels, predictions, unseen) == 5 + 0.4 * 50
    assert estimate_error_percent(card, [Labels.from_arrays([])], [make_detections()], unseen) is None


def test_calibration_uses_at_most_80_images():
    data = TrainingData(classes=tuple(map(str, range(40))), labelled=make_images(np.arange(200) // 5))
    assert len(select_calibration_images(data)) == 80
