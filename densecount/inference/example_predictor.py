"""The inference pipeline for counting by example. The examples give the scale, so most images need no search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, Size, compute_sizes, expand_boxes, rescale_boxes
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.images import Pixels, crop_centre, hash_pixels
from densecount.core.overlaps import find_overlapping_pairs
from densecount.inference.augmentation import Augmentation, TestTimeAugmentation
from densecount.inference.example_scoring import ConditionedBackend, RescoringBackend
from densecount.inference.multiscale import Prediction
from densecount.inference.predictor import Predictor
from densecount.inference.resize import MAX_UPSCALED_PIXELS, ObjectScale, scale_size
from densecount.inference.scale_search import ScaleCandidate, remove_duplicates, search_scale
from densecount.inference.source import ImageSource
from densecount.inference.tiles import DUPLICATE_IOU

EXAMPLE_MODEL_NAME = Path("examples")
OBJECT_SIZE = 32
NEAR_SCALE_FACTOR, FAR_SCALE_FACTOR = 0.45, 2  # of the selected size, for objects at another distance
MIN_MATCH_SCORE = 0.15  # against the examples of another image, which gives lower scores
MIN_SUPPORT = 1.0  # the sum of the matches' scores. With less at the examples' scale, the two other scales are tried
MIN_CONFIDENT_MATCH_SCORE = 0.7  # without such a match, an image of another size is probed at the examples' scale
PROBE_SIDE = 1024  # of the central region that is probed, in input pixels. It bounds the time
SELECTED_EXAMPLE_COUNT = 5
MIN_RELATIVE_SCORE, RANKED_FRACTION = 0.35, 0.85  # of the best match's score, and of the matches that reach it
# The selected scale detects objects within these ratios to `OBJECT_SIZE`. The two other scales add the rest.
MIN_SIZE_RATIO, MAX_SIZE_RATIO = 0.65, 1.6
PART_INSET = 0.45  # leaves the middle of a box
MIN_SMALL_FRACTION = 0.1  # of the counted objects below `MIN_SIZE_RATIO`, to justify the cost of the far scale


@dataclass(frozen=True, kw_only=True)
class ExamplePredictor(Predictor):
    example_image_hash: bytes  # at its input size
    example_image_name: str | None  # None for an array
    example_size: float  # the median, in pixels of the full-size image
    has_small_example: bool  # one below `MIN_SIZE_RATIO`

    @property
    def conditioned_backend(self) -> ConditionedBackend:
        assert isinstance(self.backend, ConditionedBackend)
        return self.backend

    def describe_examples(self) -> str:
        backend = self.conditioned_backend
        counts = {
            "example": len(backend.example_embeddings),
            "counter-example": len(backend.counter_example_embeddings),
        }
        quantities = " and ".join(f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
        return f"{quantities} in {self.example_image_name}" if self.example_image_name else quantities

    def _predict_multiscale(
        self,
        source: ImageSource,
        policy: ObjectScale,
        min_score: float,
        augmentations: Sequence[Augmentation],
        thorough: bool,
    ) -> tuple[Size, Prediction]:
        input_size, conditioned = policy.compute_initial_size(source.size), self.conditioned_backend
        pixels = source.get_pixels(input_size)
        if hash_pixels(pixels) != self.example_image_hash:
            # Light and background differ between images, so the best matches here become the examples.
            match, pixels = self._match_examples(source, policy)
            input_size = match.size
            if not len(match.counted_detections):
                return input_size, Prediction(match.detections.filter_by_score(min_score))
            conditioned = conditioned.replace_examples(pixels, _select_examples(match.counted_detections, conditioned))
        backend = RescoringBackend(conditioned)
        detections = backend(pixels, min_score)
        is_small = _is_small(detections.filter_by_score(self.card.threshold))
        needs_far_scale = thorough or self.has_small_example or int(is_small.sum()) > MIN_SMALL_FRACTION * len(is_small)
        if augmentations:
            detections = TestTimeAugmentation(backend, augmentations)(pixels, min_score)
        for size in _get_secondary_sizes(input_size, needs_far_scale):
            secondary = backend(source.get_pixels(size), min_score)
            secondary = secondary.replace_boxes(rescale_boxes(secondary.boxes, size, input_size))
            merge_scale = _merge_near_scale if size < input_size else _merge_far_scale
            detections = merge_scale(detections, secondary, self.card.threshold)
        return input_size, Prediction(detections)

    def _match_examples(self, source: ImageSource, policy: ObjectScale) -> tuple[ScaleCandidate, Pixels]:
        """Search for the scale of an image other than the examples'. Its matches are the counted detections."""
        backend = RescoringBackend(self.conditioned_backend, penalises_distance=False)
        get_pixels = cache(source.get_pixels)  # a second resize may differ, and would be encoded again

        @cache
        def detect_at_size(size: Size) -> Detections:
            return backend(get_pixels(size), SCORE_FLOOR)

        def compute_support(size: Size) -> float:
            return float(detect_at_size(size).filter_by_score(MIN_MATCH_SCORE).scores.sum())

        # The initial size assumes the same framing as the examples' image. A crop has the same object size instead.
        size = policy.compute_initial_size(source.size)
        same_scale_size = policy.compute_size_for_objects(source.size, self.example_size)
        best_score = float(detect_at_size(size).scores.max(initial=MIN_MATCH_SCORE))
        is_similar_scale = MIN_SIZE_RATIO < max(size) / max(same_scale_size) < MAX_SIZE_RATIO
        if best_score < MIN_CONFIDENT_MATCH_SCORE and not is_similar_scale:
            # Not by support: at too large a scale, the many parts of objects have a higher sum of scores.
            probe_matches = backend(crop_centre(get_pixels(same_scale_size), PROBE_SIDE), best_score)
            size = same_scale_size if len(probe_matches) else size
        if compute_support(size) < MIN_SUPPORT:
            size = max([size, *_get_secondary_sizes(size, includes_far_scale=True)], key=compute_support)
        # Without a typical score the search only refines. Its fallbacks would encode a large photo at full size.
        card = self.card.model_copy(update={"typical_score": None, "threshold": MIN_MATCH_SCORE})
        match = search_scale(
            source.size, card, policy.model_copy(update={"usual_pixels": math.prod(size)}), detect_at_size
        )
        return match, get_pixels(match.size)


def _select_examples(matches: Detections, backend: ConditionedBackend) -> Boxes:
    """Good matches that resemble the examples. They are spread over the ranking, to be as varied as a user's."""
    matches = matches.filter_by_score(MIN_RELATIVE_SCORE * float(matches.scores.max()))
    assert matches.embeddings is not None
    ranking = np.argsort(-(matches.embeddings @ backend.example_embeddings.T).mean(1), kind="stable")
    last_rank = max(RANKED_FRACTION * len(ranking), min(len(ranking), SELECTED_EXAMPLE_COUNT)) - 1
    return matches.boxes[ranking[np.unique(np.linspace(0, last_rank, SELECTED_EXAMPLE_COUNT).round().astype(int))]]


def _get_secondary_sizes(input_size: Size, includes_far_scale: bool) -> list[Size]:
    near_size, far_size = (scale_size(input_size, factor) for factor in (NEAR_SCALE_FACTOR, FAR_SCALE_FACTOR))
    return [near_size, far_size] if includes_far_scale and math.prod(far_size) < MAX_UPSCALED_PIXELS else [near_size]


def _merge_near_scale(primary: Detections, near: Detections, threshold: float) -> Detections:
    """Add the large objects. One replaces the lower-scoring detections inside it, which are its parts."""
    large = near[compute_sizes(near.boxes) > MAX_SIZE_RATIO * OBJECT_SIZE]
    wholes = large.filter_by_score(threshold)
    rows, whole_rows = find_overlapping_pairs(expand_boxes(primary.boxes, -PART_INSET), wholes.boxes, 0)
    parts = rows[primary.scores[rows] < wholes.scores[whole_rows]]
    return _add_detections(primary.remove_rows(parts), large, threshold)


def _merge_far_scale(primary: Detections, far: Detections, threshold: float) -> Detections:
    """Add the small objects. The far scale has priority for those, since the primary one overestimates their size."""
    is_small = _is_small(primary)
    merged = _add_detections(primary[~is_small], far[_is_small(far)], threshold)
    return _add_detections(merged, primary[is_small], threshold)


def _is_small(detections: Detections) -> NDArray[np.bool_]:
    return compute_sizes(detections.boxes) < MIN_SIZE_RATIO * OBJECT_SIZE


def _add_detections(primary: Detections, secondary: Detections, threshold: float) -> Detections:
    """Add those of `secondary` that do not lie on a counted detection of `primary`."""
    secondary = remove_duplicates(secondary, primary.filter_by_score(threshold))
    # An uncounted duplicate would be counted at a lower threshold, so only the higher score of a pair is kept.
    rows, secondary_rows = find_overlapping_pairs(primary.boxes, secondary.boxes, DUPLICATE_IOU)
    is_primary_higher = primary.scores[rows] >= secondary.scores[secondary_rows]
    return Detections.concatenate_detections(
        [primary.remove_rows(rows[~is_primary_higher]), secondary.remove_rows(secondary_rows[is_primary_higher])]
    )
