"""A model's detections in the unlabelled images that its stage kept out of training."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from densecount.core.dataset import ImageInfo
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.evaluation.count_error import UnseenPredictions
from densecount.evaluation.hold_out import MIN_UNSEEN_COUNT
from densecount.inference.card import ModelCard
from densecount.inference.out_of_distribution import is_in_distribution
from densecount.inference.predictor import Predictor
from densecount.inference.screening import ScreeningBackend


@dataclass(frozen=True)
class UnseenDetections:
    """Out-of-distribution images are only counted, since their false positives would raise the threshold."""

    accepted: Mapping[ImageInfo, Detections] = field(default_factory=dict)
    rejected_count: int = 0

    @classmethod
    def detect_images(cls, predictor: Predictor, images: Iterable[ImageInfo], deadline: float = math.inf) -> Self:
        card, results = predictor.card, _detect_until(predictor, images, deadline)
        accepted = {
            image: detections
            for image, detections in results.items()
            if is_in_distribution(card, detections.filter_by_score(card.threshold))
        }
        return cls(accepted, len(results) - len(accepted))

    def get_predictions(self, card: ModelCard) -> UnseenPredictions | None:
        """None if the accepted images are too few to represent the others."""
        if len(self.accepted) < max(MIN_UNSEEN_COUNT, self.rejected_count) or not card.typical_score:
            return None
        return UnseenPredictions(list(self.accepted.values()), card.threshold, card.typical_score)

    def compute_count_change(self, threshold: float, initial_predictor: Predictor, deadline: float) -> float | None:
        """The mean absolute difference from `initial_predictor`'s counts, in per cent of the mean count."""
        total_count = difference = 0
        for image, detections in _detect_until(initial_predictor, self.accepted, deadline).items():
            count = len(self.accepted[image].filter_by_score(threshold))
            total_count += count
            difference += abs(len(detections.filter_by_score(initial_predictor.card.threshold)) - count)
        return round(100 * difference / total_count, 1) if total_count else None


def _detect_until(predictor: Predictor, images: Iterable[ImageInfo], deadline: float) -> dict[ImageInfo, Detections]:
    """The time of a scale search cannot be predicted, so after `MIN_UNSEEN_COUNT` images it stops at `deadline`."""
    results = {}
    for image, detections in predictor.map_images(_detect_image, images):
        results[image] = detections
        if len(results) >= MIN_UNSEEN_COUNT and time.monotonic() > deadline:
            break
    return results


def _detect_image(image: ImageInfo, predictor: Predictor) -> tuple[ImageInfo, Detections]:
    predictor = replace(predictor, backend=ScreeningBackend(predictor.backend, predictor.card, image.size))
    return image, predictor.detect_objects(image.path, SCORE_FLOOR)
