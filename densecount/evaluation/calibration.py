"""Calibration of a trained model on labelled images: the threshold, the range, the box size, and missing labels."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from densecount.core.dataset import LabelledImage, Labels, TrainingData
from densecount.core.detections import Detections
from densecount.core.overlaps import find_overlapping_pairs, match_boxes
from densecount.evaluation.count_error import UnseenPredictions, compute_mean_count, estimate_mean_errors
from densecount.inference.card import ModelCard
from densecount.inference.count_range import Margins, select_range_factor

CANDIDATE_THRESHOLDS = np.arange(5, 100) / 100
# A threshold is near-optimal if its count MAE is at most the minimum times this factor, plus this offset.
MAE_TOLERANCE_FACTOR, MAE_TOLERANCE_OFFSET = 1.2, 0.2
# To the typical score. A lower one offsets the undetected objects of a few images with noise, and overcounts others.
MIN_THRESHOLD_RATIO = 0.3
MIN_RELIABLE_IMAGE_COUNT = 10  # count errors on fewer images are mostly noise
# An image is partially labelled if this many of its detections, and this fraction of them, overlap no label.
MIN_MISSING_COUNT, MIN_MISSING_FRACTION = 5, 0.2
MIN_OVERLAP_IOU = 0.02
SIZE_MATCH_IOU, MIN_SIZE_MATCH_COUNT = 0.5, 30
CALIBRATION_IMAGE_COUNT, MIN_IMAGES_PER_CLASS = 40, 5


def has_sufficient_validation(data: TrainingData) -> bool:
    """A threshold from fewer validation images alone transfers worse than one from the training images."""
    return len(data.validation) >= MIN_RELIABLE_IMAGE_COUNT


def select_calibration_images(data: TrainingData, count: int = CALIBRATION_IMAGE_COUNT) -> tuple[LabelledImage, ...]:
    splits = [data.validation] if has_sufficient_validation(data) else [data.validation, data.labelled]
    return tuple(image for images in splits if images for image in sample_images(images, len(data.classes), count))


def sample_images(images: Sequence[LabelledImage], class_count: int, count: int) -> tuple[LabelledImage, ...]:
    """Evenly spaced images. With several classes, more are added until each class has `MIN_IMAGES_PER_CLASS`."""
    selected = dict.fromkeys(images[:: math.ceil(len(images) / count)])
    for class_index in range(class_count) if class_count > 1 else ():
        class_images = [image for image in images if class_index in image.labels.classes]
        missing_count = max(0, MIN_IMAGES_PER_CLASS - sum(image in selected for image in class_images))
        selected |= dict.fromkeys([image for image in class_images if image not in selected][:missing_count])
    return tuple(selected)[: 2 * CALIBRATION_IMAGE_COUNT]


def select_threshold(
    ground_truth: Sequence[Labels], predictions: Sequence[Detections], unseen: UnseenPredictions | None = None
) -> float:
    """The median of the near-optimal thresholds. On few images, the exact optimum is noise."""
    errors = estimate_mean_errors(ground_truth, predictions, CANDIDATE_THRESHOLDS, unseen)
    if unseen:  # above all their scores, nothing would be ambiguous
        distances = np.abs(CANDIDATE_THRESHOLDS - unseen.threshold)
        errors[distances > max(unseen.margin, distances.min())] = np.inf
    return round(
        float(np.median(CANDIDATE_THRESHOLDS[errors <= errors.min() * MAE_TOLERANCE_FACTOR + MAE_TOLERANCE_OFFSET])), 3
    )


def calibrate_threshold(
    card: ModelCard,
    ground_truth: Sequence[Labels],
    predictions: Sequence[Detections],
    threshold: float | None = None,
    min_ratio: float = MIN_THRESHOLD_RATIO,
    unseen: UnseenPredictions | None = None,
) -> ModelCard:
    """`card` with its `threshold` and `typical_score` set. A given `threshold` overrides the calibrated one."""
    all_detections = Detections.concatenate_detections(predictions)
    if threshold is None:
        initial_threshold = select_threshold(ground_truth, predictions)
        complete_images = drop_partially_labelled_images(ground_truth, predictions, initial_threshold)
        threshold = select_threshold(*complete_images, unseen)
        noise_score = min_ratio * float(all_detections.scores.max(initial=0))
        if len(scores := all_detections.filter_by_score(max(threshold, noise_score)).scores):
            threshold = max(threshold, round(min_ratio * float(np.median(scores)), 3))
    scores = all_detections.filter_by_score(threshold).scores
    typical_score = round(float(np.median(scores)), 3) if len(scores) else None
    return card.model_copy(update={"threshold": threshold, "typical_score": typical_score})


def estimate_error_percent(
    card: ModelCard, ground_truth: Sequence[Labels], predictions: Sequence[Detections], unseen: UnseenPredictions | None
) -> float | None:
    """The count MAE on new images, in per cent of the mean count. None if that count is 0."""
    ground_truth, predictions = drop_partially_labelled_images(ground_truth, predictions, card.threshold)
    [error] = estimate_mean_errors(ground_truth, predictions, [card.threshold], unseen)
    mean_count = compute_mean_count(ground_truth)
    return round(float(100 * error / mean_count), 1) if mean_count else None


def calibrate_range(
    card: ModelCard, ground_truth: Sequence[Labels], predictions: Sequence[Detections], are_held_out: bool
) -> ModelCard:
    """`card`, whose `range_factor` is 1, with the factor at which most of these images' ranges hold the true count."""
    factors = [
        Margins.from_scores(detections.scores, card.threshold, card).compute_required_factor(len(labels.objects))
        for labels, detections in zip(
            *drop_partially_labelled_images(ground_truth, predictions, card.threshold), strict=True
        )
        if len(detections.filter_by_score(card.threshold))  # a count of 0 has its own warning
    ]
    return card.model_copy(update={"range_factor": select_range_factor(factors, are_held_out)})


def drop_partially_labelled_images(
    ground_truth: Sequence[Labels], predictions: Sequence[Detections], threshold: float
) -> tuple[Sequence[Labels], Sequence[Detections]]:
    """Such an image would raise the threshold, and so lower every count. If half or more are such, none is dropped."""
    kept_indices = [
        index
        for index, labels in enumerate(ground_truth)
        if not count_missing_labels(labels, predictions[index].filter_by_score(threshold))
    ]
    if len(kept_indices) <= len(ground_truth) / 2:
        return ground_truth, predictions
    return [ground_truth[index] for index in kept_indices], [predictions[index] for index in kept_indices]


def compute_log_size_ratios(ground_truth: Sequence[Labels], predictions: Sequence[Detections]) -> NDArray[np.float32]:
    """The logarithms of the median width and height ratios of labels to their matched detections.

    An IoU loss biases boxes about 1% too small, and training on pseudo-labels doubles that.
    """
    ratios: list[NDArray[np.float32]] = []
    for labels, detections in zip(ground_truth, predictions, strict=True):
        label_rows, detection_rows = match_boxes(labels.objects.boxes, detections.boxes, SIZE_MATCH_IOU)
        expected, predicted = labels.objects.boxes[label_rows], detections.boxes[detection_rows]
        ratios.extend((expected[:, 2:] - expected[:, :2]) / (predicted[:, 2:] - predicted[:, :2]))
    return np.log(np.median(ratios, axis=0)) if len(ratios) >= MIN_SIZE_MATCH_COUNT else np.zeros(2, np.float32)


def count_missing_labels(labels: Labels, detections: Detections) -> int:
    """The number of `detections` that overlap no label, or 0 if they are few enough to be false positives."""
    missing_count = len(detections) - len(
        np.unique(find_overlapping_pairs(detections.boxes, labels.boxes, MIN_OVERLAP_IOU)[0])
    )
    is_significant = missing_count >= max(MIN_MISSING_COUNT, MIN_MISSING_FRACTION * len(detections))
    return missing_count if is_significant and not labels.crowd.any() else 0
