"""The count of one image, with its low-confidence detections and warnings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, Size, compute_median_size, compute_sizes, find_truncated_boxes
from densecount.core.detections import Detections
from densecount.inference.bundles import assign_bundle_indices
from densecount.inference.card import ModelCard
from densecount.inference.count_range import Margins, get_doubtful_threshold, get_near_miss_threshold
from densecount.inference.multiscale import Prediction
from densecount.inference.out_of_distribution import is_in_distribution

MIN_RELIABLE_OBJECT_SIZE = 10  # pixels
MIN_UNREPORTED_SHARPNESS = 0.65

NO_DETECTIONS_WARNING = "nothing found that this model knows"
OUT_OF_DISTRIBUTION_WARNING = "the model does not fit this photo well: check the count, or train on such photos"
SMALL_OBJECTS_WARNING = "the objects are too small to count reliably: move closer, or use a larger photo"
WIDE_RANGE_WARNING = "the count may be over 10% off: check it"
BLUR_WARNING = "the photo is blurred: take a sharper one"


@dataclass(frozen=True, eq=False)
class Rejection:
    """Detections that reach the threshold but are not counted, because the image is out of distribution."""

    detections: Detections
    reason: str


@dataclass(frozen=True, eq=False)
class Count:
    """`len()` is the count. Arrays have a row for each counted object, by descending score."""

    detections: Detections
    near_misses: Detections  # slightly below the threshold, so not counted
    is_doubtful: NDArray[np.bool_]
    classes: tuple[str, ...]  # the model's class names
    size: Size  # of the upright image
    warnings: tuple[str, ...]
    range: tuple[int, int]  # holds the true count for about 90% of images
    is_truncated: bool  # the frame cuts through counted objects, which is unusual for this model
    rejection: Rejection | None = None

    @classmethod
    def from_prediction(cls, prediction: Prediction, threshold: float, card: ModelCard, image_size: Size) -> Self:
        """`prediction` includes the scores down to `get_near_miss_threshold(threshold)`."""
        accepted = prediction.accepted_detections
        counted = accepted.filter_by_score(threshold)
        near_misses = accepted[accepted.scores < threshold].filter_by_score(get_near_miss_threshold(threshold))
        is_doubtful = counted.scores < get_doubtful_threshold(threshold, card)
        margins = Margins.from_scores(accepted.scores, threshold, card)
        warnings = _collect_warnings(counted, card, margins.is_wide, prediction.sharpness)
        is_truncated = not card.usually_cut and bool(find_truncated_boxes(counted.boxes, image_size).any())
        count_range, rejection = margins.range, None
        if prediction.rejection_reason and len(rejected := prediction.detections.filter_by_score(threshold)):
            count_range, rejection = (0, len(rejected)), Rejection(rejected, prediction.rejection_reason)
        return cls(
            counted, near_misses, is_doubtful, card.classes, image_size, warnings, count_range, is_truncated, rejection
        )

    def __len__(self) -> int:
        return len(self.detections)

    @property
    def boxes(self) -> Boxes:
        return self.detections.boxes

    @property
    def scores(self) -> NDArray[np.float32]:
        return self.detections.scores

    @property
    def sizes(self) -> NDArray[np.float32]:
        """The square root of each box's area, in pixels."""
        return compute_sizes(self.boxes)

    def compute_sizes_mm(self, mm_per_pixel: float) -> list[float]:
        """Rounded to 5 significant digits, which suits both cells and logs."""
        return [float(f"{size * mm_per_pixel:.5g}") for size in self.sizes.tolist()]

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.detections.classes]

    @property
    def doubtful(self) -> int:
        return int(self.is_doubtful.sum())

    @property
    def per_class(self) -> dict[str, int]:
        counts = np.bincount(self.detections.classes, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    @cached_property
    def bundle_indices(self) -> NDArray[np.intp]:
        return assign_bundle_indices(self.boxes)

    @property
    def bundles(self) -> list[int]:
        """The count of each bundle, left to right. They sum to the total."""
        return np.bincount(self.bundle_indices).tolist()


def _collect_warnings(
    detections: Detections, card: ModelCard, is_range_wide: bool, sharpness: float
) -> tuple[str, ...]:
    if not len(detections):
        return (NO_DETECTIONS_WARNING,)
    conditions = {
        WIDE_RANGE_WARNING: is_range_wide,
        BLUR_WARNING: is_range_wide and sharpness < MIN_UNREPORTED_SHARPNESS,
        OUT_OF_DISTRIBUTION_WARNING: not is_in_distribution(
            card, detections.filter_by_score(card.threshold), strict=True
        ),
        SMALL_OBJECTS_WARNING: compute_median_size(detections.boxes) < MIN_RELIABLE_OBJECT_SIZE,
    }
    return tuple(warning for warning, is_applicable in conditions.items() if is_applicable)
