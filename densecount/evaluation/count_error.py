"""The expected count error of each threshold on new images.

Errors on training images show where the counts are unbiased, but not how they scatter on other images. That scatter is
about proportional to the number of detections that score near the threshold, which needs no labels.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from densecount.core.dataset import Labels
from densecount.core.detections import SCORE_FLOOR, Detections

AMBIGUOUS_MARGIN = 1 / 8  # of the typical score, on each side of the threshold
ERRORS_PER_AMBIGUOUS_DETECTION = 0.4  # a regression over five kinds of object


class UnseenPredictions(NamedTuple):
    """For one or more unlabelled images that the model did not train on."""

    predictions: Sequence[Detections]  # from SCORE_FLOOR
    threshold: float  # at which their scales were searched
    typical_score: float

    @property
    def margin(self) -> float:
        return AMBIGUOUS_MARGIN * self.typical_score


def count_detections(predictions: Sequence[Detections], thresholds: ArrayLike) -> NDArray[np.int64]:
    """The counts, with a row for each image and a column for each threshold."""
    return np.array([(detections.scores[:, None] >= np.asarray(thresholds)).sum(0) for detections in predictions])


def compute_absolute_errors(
    ground_truth: Sequence[Labels], predictions: Sequence[Detections], thresholds: ArrayLike
) -> NDArray[np.int64]:
    """The absolute count errors, with a row for each image and a column for each threshold."""
    true_counts = np.array([len(labels.objects) for labels in ground_truth])
    return np.abs(count_detections(predictions, thresholds) - true_counts[:, None])


def estimate_mean_errors(
    ground_truth: Sequence[Labels],
    predictions: Sequence[Detections],
    thresholds: ArrayLike,
    unseen: UnseenPredictions | None,
) -> NDArray[np.float64]:
    """The count MAE at each threshold, on new images with the mean count of `ground_truth`."""
    errors: NDArray[np.float64] = compute_absolute_errors(ground_truth, predictions, thresholds).mean(0)
    if not unseen:
        return errors
    return errors + _estimate_relative_scatter(unseen, np.asarray(thresholds)) * compute_mean_count(ground_truth)


def compute_mean_count(ground_truth: Sequence[Labels]) -> float:
    return fmean(len(labels.objects) for labels in ground_truth)


def _estimate_relative_scatter(unseen: UnseenPredictions, thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
    margin = unseen.margin
    lower_scores, upper_scores = np.maximum(thresholds - margin, SCORE_FLOOR), thresholds + margin
    lower_counts, counts, upper_counts = (
        count_detections(unseen.predictions, scores).sum(0) for scores in (lower_scores, thresholds, upper_scores)
    )
    # Nothing is detected below SCORE_FLOOR, so a truncated interval is extrapolated to its full width.
    ambiguous_counts = (lower_counts - upper_counts) * 2 * margin / np.maximum(upper_scores - lower_scores, margin)
    return ERRORS_PER_AMBIGUOUS_DETECTION * ambiguous_counts / np.maximum(counts, 1)
