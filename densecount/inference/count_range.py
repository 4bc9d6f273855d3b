"""The plausible range of a count, from the number of detections that score near the threshold."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from densecount.inference.card import ModelCard

DOUBTFUL_FRACTION = 0.35  # of the interval from the threshold up to the typical score
NEAR_MISS_FRACTION = 0.3  # of the interval from the threshold down to 0
# The weights of the count, the doubtful objects, the near misses and 1. They are quantile regressions of the error.
LOWER_WEIGHTS, UPPER_WEIGHTS = (0.04, 1, 0.1, -1), (0.05, 0.4, 0.7, 2)
MIN_MARGIN = 0.4  # it rounds to 0, and a range factor can still widen it
COVERAGE, MIN_RANGE_FACTOR = 0.9, 0.3
MAX_RELIABLE_WIDTH = 0.2  # of a range, as a fraction of the count


@dataclass(frozen=True)
class Margins:
    """How far the true count may lie below and above the count."""

    count: int
    lower: float
    upper: float
    is_wide: bool

    @classmethod
    def from_scores(cls, scores: NDArray[np.float32], threshold: float, card: ModelCard) -> Self:
        bounds = get_near_miss_threshold(threshold), threshold, get_doubtful_threshold(threshold, card)
        candidate_count, count, sure_count = (int((scores >= bound).sum()) for bound in bounds)
        terms = count, count - sure_count, candidate_count - count, min(count, 1)
        lower, upper = (
            max(float(np.dot(weights, terms)), MIN_MARGIN * terms[-1]) for weights in (LOWER_WEIGHTS, UPPER_WEIGHTS)
        )
        # The constant terms are left out, or every count of a few objects would be wide.
        width = card.range_factor * float(np.add(LOWER_WEIGHTS, UPPER_WEIGHTS)[:-1] @ terms[:-1])
        return cls(count, card.range_factor * lower, card.range_factor * upper, width > MAX_RELIABLE_WIDTH * count)

    @property
    def range(self) -> tuple[int, int]:
        return max(self.count - round(self.lower), 0), self.count + round(self.upper)

    def compute_required_factor(self, true_count: int) -> float:
        """The factor on the margins at which the range just holds `true_count`. The count is above 0."""
        error = true_count - self.count
        return max(abs(error) - MIN_MARGIN, 0) / (self.upper if error > 0 else self.lower)


def select_range_factor(required_factors: list[float], are_held_out: bool) -> float:
    """The conformal quantile. Errors on few images, or on training images, can only widen the ranges."""
    if not required_factors:
        return 1
    rank = math.ceil(COVERAGE * (len(required_factors) + 1))
    if are_held_out and rank <= len(required_factors):
        return round(max(sorted(required_factors)[rank - 1], MIN_RANGE_FACTOR), 2)
    return round(max(float(np.quantile(required_factors, COVERAGE, method="lower")), 1), 2)


def get_doubtful_threshold(threshold: float, card: ModelCard) -> float:
    return card.interpolate_score(DOUBTFUL_FRACTION) + threshold - card.threshold


def get_near_miss_threshold(threshold: float) -> float:
    return threshold * (1 - NEAR_MISS_FRACTION)
