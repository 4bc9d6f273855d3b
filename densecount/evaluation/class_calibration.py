"""Per-class calibration: the logit shifts that make one count threshold right for every class."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from densecount.core.dataset import Labels
from densecount.core.detections import Detections
from densecount.core.overlaps import match_boxes
from densecount.evaluation.calibration import (
    CANDIDATE_THRESHOLDS,
    drop_partially_labelled_images,
)
from densecount.evaluation.count_error import compute_absolute_errors

# A threshold is near-optimal if its summed count error is at most the minimum times this factor, plus this offset.
ERROR_TOLERANCE_FACTOR, ERROR_TOLERANCE_OFFSET = 1.2, 2
# At this object count, a class's threshold is the mean of the prior and the median near-optimal threshold.
PRIOR_OBJECT_COUNT = 30
MAX_LOGIT_MARGIN = 4  # of the prior, below the median logit of the training objects
MATCH_IOU, MIN_PRECISION = 0.3, 0.5


def compute_logit_shifts(
    ground_truth: Sequence[Labels],
    predictions: Sequence[Detections],
    class_count: int,
    threshold: float,
    is_training: bool,
) -> NDArray[np.float32]:
    """What to add to each class's logit so that its own best threshold moves to `threshold`.

    `is_training` is true if the model trained on these images. A class that it cannot detect gets 0.
    """
    ground_truth, predictions = drop_partially_labelled_images(ground_truth, predictions, threshold)
    class_thresholds = [
        _select_class_threshold(
            [labels.objects[labels.objects.classes == index] for labels in ground_truth],
            [detections[detections.classes == index] for detections in predictions],
            threshold,
            is_training,
        )
        for index in range(class_count)
    ]
    return np.array([_compute_logit(threshold) - _compute_logit(value) for value in class_thresholds], np.float32)


def preserves_class_counts(
    ground_truth: Sequence[Labels],
    class_count: int,
    before: tuple[Sequence[Detections], float],
    after: tuple[Sequence[Detections], float],
) -> bool:
    """Whether the count error of `after` is within the tolerance of `before`. Each is predictions and a threshold."""
    errors_before, errors_after = (
        count_class_errors(ground_truth, predictions, class_count, threshold)
        for predictions, threshold in (before, after)
    )
    return errors_after <= errors_before * ERROR_TOLERANCE_FACTOR + class_count * ERROR_TOLERANCE_OFFSET


def count_class_errors(
    ground_truth: Sequence[Labels], predictions: Sequence[Detections], class_count: int, threshold: float
) -> int:
    """The absolute count error, summed over the images and the classes."""
    errors = (
        np.bincount(detections.filter_by_score(threshold).classes, minlength=class_count)
        - np.bincount(labels.objects.classes, minlength=class_count)
        for labels, detections in zip(ground_truth, predictions, strict=True)
    )
    return sum(int(np.abs(image_errors).sum()) for image_errors in errors)


def _select_class_threshold(
    ground_truth: Sequence[Labels], predictions: Sequence[Detections], default_threshold: float, is_training: bool
) -> float:
    object_count = sum(map(len, ground_truth))
    errors = compute_absolute_errors(ground_truth, predictions, CANDIDATE_THRESHOLDS).sum(0)
    # With one labelled object, counting nothing would be within the tolerance.
    candidates = CANDIDATE_THRESHOLDS[
        (errors <= errors.min() * ERROR_TOLERANCE_FACTOR + ERROR_TOLERANCE_OFFSET) & (errors < object_count)
    ]
    if not len(candidates):
        return default_threshold
    # A model memorises a few training objects, and scores unseen ones far lower, so only the lowest candidate suits
    # those. A few validation objects are only a noisy sample, so they move the threshold less.
    prior_threshold = default_threshold
    if is_training:
        scores = Detections.concatenate_detections(predictions).filter_by_score(candidates[0]).scores
        # Without this bound, a class with no false positives would be shifted further by each stage.
        typical_logit = _compute_logit(min(float(np.median(scores)), CANDIDATE_THRESHOLDS[-1]))
        prior_threshold = max(candidates[0], 1 / (1 + np.exp(MAX_LOGIT_MARGIN - typical_logit)))
    prior_weight = PRIOR_OBJECT_COUNT / (PRIOR_OBJECT_COUNT + object_count)
    threshold = float(prior_weight * prior_threshold + (1 - prior_weight) * np.median(candidates))
    # A correct count with low precision is a coincidence.
    counted_boxes = [detections.filter_by_score(threshold).boxes for detections in predictions]
    match_count = sum(
        len(match_boxes(labels.boxes, boxes, MATCH_IOU)[0])
        for labels, boxes in zip(ground_truth, counted_boxes, strict=True)
    )
    return threshold if match_count >= MIN_PRECISION * sum(map(len, counted_boxes)) else default_threshold


def _compute_logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))
