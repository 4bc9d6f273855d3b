"""The passes over one image for a model with a scale search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from densecount.core.boxes import Size, rescale_boxes
from densecount.core.detections import Detections
from densecount.inference.augmentation import Augmentation, TestTimeAugmentation
from densecount.inference.backend import Backend
from densecount.inference.blur import compensate_scores, measure_sharpness
from densecount.inference.card import ModelCard
from densecount.inference.far_bundles import MIN_CUE_SCORE, FarBundleSearch
from densecount.inference.out_of_distribution import find_rejection_reason, remove_outliers
from densecount.inference.resize import MAX_UPSCALED_PIXELS, ObjectScale, scale_size
from densecount.inference.scale_search import (
    FAR_SCALE_FACTOR,
    NEAR_SCALE_FACTOR,
    merge_secondary_scale,
    probe_scale,
    search_scale,
)
from densecount.inference.source import ImageSource
from densecount.inference.tiles import TiledBackend


@dataclass(frozen=True)
class Prediction:
    """One image's detections. A rejected prediction keeps them, but they must not be counted."""

    detections: Detections
    rejection_reason: str | None = None
    sharpness: float = 1  # below 1, the scores are compensated for blur

    @property
    def accepted_detections(self) -> Detections:
        return Detections.from_arrays() if self.rejection_reason else self.detections


class MultiscalePipeline:
    def __init__(
        self, source: ImageSource, card: ModelCard, policy: ObjectScale, backend: Backend, min_score: float
    ) -> None:
        self.source, self.card, self.policy, self.backend = source, card, policy, backend
        self.min_score = self.candidate_floor = min_score
        self._candidates: dict[Size, Detections] = {}

    def predict_objects(self, augmentations: Sequence[Augmentation], thorough: bool) -> tuple[Size, Prediction]:
        """The selected input size, and the prediction in its pixels."""
        start_size = probe_scale(self.source, self.card, self.policy, self.backend)
        input_size = search_scale(self.source.size, self.card, self.policy, self.detect_at_size, start_size).size
        detections = self.detect_candidates(input_size, augmentations)
        for factor in (NEAR_SCALE_FACTOR, FAR_SCALE_FACTOR) if thorough else (NEAR_SCALE_FACTOR,):
            detections = self.add_secondary_scale(detections, input_size, factor)
        return input_size, Prediction(detections)

    def detect_candidates(self, size: Size, augmentations: Sequence[Augmentation] = ()) -> Detections:
        """All detections from `candidate_floor`."""
        if augmentations:
            backend = TiledBackend(TestTimeAugmentation(self.backend, augmentations))
            return backend(self.source.get_pixels(size), self.candidate_floor)
        if size not in self._candidates:
            self._candidates[size] = TiledBackend(self.backend)(self.source.get_pixels(size), self.candidate_floor)
        return self._candidates[size]

    def detect_at_size(self, size: Size) -> Detections:
        return remove_outliers(self.card, self.detect_candidates(size).filter_by_score(self.min_score))

    def detect_at_factor(self, input_size: Size, factor: float) -> Detections:
        """A pass at `factor` times `input_size`, in pixels of `input_size`. It is empty if that size is too large."""
        size = scale_size(input_size, factor)
        if size[0] > 2 * self.source.size[0] or math.prod(size) >= MAX_UPSCALED_PIXELS:
            return Detections.from_arrays()
        detections = self.detect_at_size(size)
        return detections.replace_boxes(rescale_boxes(detections.boxes, size, input_size))

    def add_secondary_scale(self, detections: Detections, input_size: Size, factor: float) -> Detections:
        secondary = self.detect_at_factor(input_size, factor)
        return merge_secondary_scale(detections, secondary, factor, self.card, self.policy.object_size)


class PackedPipeline(MultiscalePipeline):
    """For `card.packed`. It adds rejection, blur compensation and the search for distant bundles."""

    def __init__(
        self, source: ImageSource, card: ModelCard, policy: ObjectScale, backend: Backend, min_score: float
    ) -> None:
        super().__init__(source, card, policy, backend, min_score)
        self.candidate_floor = min(min_score, MIN_CUE_SCORE)

    def predict_objects(self, augmentations: Sequence[Augmentation], thorough: bool) -> tuple[Size, Prediction]:
        source, card, policy = self.source, self.card, self.policy
        start_size = probe_scale(source, card, policy, self.backend)
        selected = search_scale(source.size, card, policy, self.detect_at_size, start_size, self._measure_tiny_objects)
        input_size, counted = selected.size, selected.counted_detections
        if reason := find_rejection_reason(card, counted):
            return input_size, Prediction(selected.detections, reason)
        detections, cues = self.detect_candidates(input_size, augmentations), self.detect_candidates(input_size)
        sharpness = measure_sharpness(source.get_pixels(input_size), counted.boxes, policy.object_size)
        detections = compensate_scores(detections, sharpness, card.threshold)
        detections = remove_outliers(card, detections.filter_by_score(self.min_score))
        detections = self.add_secondary_scale(detections, input_size, NEAR_SCALE_FACTOR)
        if thorough:  # these are only cues, since one real bundle must not confirm the whole pass
            far = self.detect_at_factor(input_size, FAR_SCALE_FACTOR)
            cues = Detections.concatenate_detections([cues, far.filter_by_score(card.threshold)])
        detections = self._create_far_search(input_size).add_bundles(detections, cues)
        return input_size, Prediction(detections, sharpness=sharpness)

    def _measure_tiny_objects(self, size: Size) -> float | None:
        return self._create_far_search(size).measure_objects(self.detect_candidates(size))

    def _create_far_search(self, size: Size) -> FarBundleSearch:
        object_size = self.policy.object_size
        return FarBundleSearch(self.source, size, self.card, object_size, self.backend, self.candidate_floor)
