"""The search for the input size at which an image's objects are as large as in training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import chain, zip_longest

import numpy as np

from densecount.core.boxes import Size, compute_areas, compute_median_size, expand_boxes, find_truncated_boxes
from densecount.core.detections import Detections
from densecount.core.images import crop_centre
from densecount.core.overlaps import find_overlapping_pairs
from densecount.inference.backend import Backend
from densecount.inference.card import ModelCard
from densecount.inference.out_of_distribution import is_in_distribution
from densecount.inference.resize import DEFAULT_ZOOM, ObjectScale, round_scale, scale_size
from densecount.inference.source import ImageSource
from densecount.inference.tiles import TILE_ALIGNMENT

# The range of detected size / `object_size` that needs no refinement. Small objects lose more accuracy than large ones.
MIN_SIZE_RATIO, MAX_SIZE_RATIO = 0.83, 1.33  # for `DEFAULT_ZOOM`
MIN_ZOOM = 1.3  # a narrower range than this zoom's might hold none of the rounded input sizes
MAX_REFINEMENT_STEPS = 3
PROBE_SIDE = 7.5  # in object sizes
MIN_PROBED_AREA_RATIO = 4  # of the input to the probe
MIN_PROBE_SUPPORT = 8
SATURATION_PROBE_FACTOR = 2**0.5
SUFFICIENT_SUPPORT = 12  # this many in-distribution detections at the right scale end the search
# At a wrong scale, one class is mistaken for another of a different size, so more detections are no better evidence.
SUFFICIENT_MULTICLASS_SUPPORT = 4
# Of the initial size. A model tolerates a factor of about 2, so that is the step between fallback sizes.
SMALLER_FALLBACK_FACTORS = 1 / 2, 1 / 4
MIN_LARGER_FALLBACK_FACTOR, MAX_FALLBACK_FACTOR = 2 ** (1 / 4), 16
# A pass detects objects down to 0.4 of `object_size`, and gives cues for a crop down to this fraction of that.
CUE_SCALE_FACTOR = 0.6
MAX_SATURATED_SIZE_RATIO = 0.55  # boxes this small are larger than their objects
NEAR_SCALE_FACTOR, FAR_SCALE_FACTOR = 1 / 3, 3  # of the selected size, for bundles at another distance
MAX_SECONDARY_SIZE_RATIO = 1.7  # a secondary scale contributes objects within this factor of `object_size`
DUPLICATE_INSET = 0.25  # boxes that overlap when each side moves in by this fraction are duplicates


@dataclass(frozen=True)
class ScaleCandidate:
    size: Size
    detections: Detections  # in pixels of `size`
    counted_detections: Detections  # at the card's threshold, so that `--threshold` never changes the scale
    refined_size: Size | None  # None if the objects are close to `object_size`, or there are none
    has_objects: bool  # whether the detections, or those of an enlarged crop, are in distribution


def probe_scale(source: ImageSource, card: ModelCard, policy: ObjectScale, backend: Backend) -> Size:
    """The size to start the search at, from the objects in a central crop. That usually saves a whole pass."""
    size = policy.compute_initial_size(source.size)
    side = TILE_ALIGNMENT * round(PROBE_SIDE * policy.object_size / TILE_ALIGNMENT)
    if math.prod(size) < MIN_PROBED_AREA_RATIO * side**2:
        return size
    pixels = crop_centre(source.get_pixels(size), side)
    counted = backend(pixels, card.threshold)
    whole_boxes = counted.boxes[~find_truncated_boxes(counted.boxes, pixels.shape[1::-1])]
    if len(whole_boxes) < MIN_PROBE_SUPPORT or not is_in_distribution(card, counted):
        return size
    return policy.compute_size_for_objects(source.size, compute_median_size(whole_boxes) * max(source.size) / max(size))


def search_scale(
    image_size: Size,
    card: ModelCard,
    policy: ObjectScale,
    detect_at_size: Callable[[Size], Detections],
    start_size: Size | None = None,
    measure_tiny_objects: Callable[[Size], float | None] | None = None,
) -> ScaleCandidate:
    """Refine the start size from the detected sizes. Without sufficient support, try the fallback sizes.

    `measure_tiny_objects(size)` returns the size, in that input's pixels, of objects too small for its pass.
    """
    # A detector's box sizes saturate near the limits of its training zoom, so the range must lie well inside them.
    exponent = math.log(min(max(policy.zoom, MIN_ZOOM), DEFAULT_ZOOM), DEFAULT_ZOOM)
    min_ratio, max_ratio = MIN_SIZE_RATIO**exponent, MAX_SIZE_RATIO**exponent

    @cache
    def evaluate_size(size: Size) -> ScaleCandidate:
        detections = detect_at_size(size)
        counted = detections.filter_by_score(card.threshold)
        detected_size = compute_median_size(counted.boxes) if len(counted) else policy.object_size
        has_objects = is_in_distribution(card, counted)
        is_measured = has_objects and detected_size > MAX_SATURATED_SIZE_RATIO * policy.object_size
        if measure_tiny_objects and not is_measured and (tiny_size := measure_tiny_objects(size)):
            detected_size, has_objects = tiny_size, True
        refined_size = policy.compute_size_for_objects(image_size, detected_size * max(image_size) / max(size))
        is_converged = refined_size == size or min_ratio < detected_size / policy.object_size < max_ratio
        return ScaleCandidate(size, detections, counted, None if is_converged else refined_size, has_objects)

    def refine_size(size: Size) -> ScaleCandidate:
        candidate = evaluate_size(size)
        for _ in range(MAX_REFINEMENT_STEPS):
            candidate = evaluate_size(candidate.refined_size or candidate.size)
        return candidate

    def compute_support(candidate: ScaleCandidate) -> int:
        is_valid = is_in_distribution(card, candidate.counted_detections) and not candidate.refined_size
        return len(candidate.counted_detections) if is_valid else 0

    initial_size = policy.compute_initial_size(image_size)
    best_candidate = refine_size(start_size or initial_size)
    # A narrow zoom gives boxes of the usual size for objects twice as large. Small objects are measured reliably.
    for _ in range(MAX_REFINEMENT_STEPS if policy.zoom < DEFAULT_ZOOM else 0):
        object_size = policy.object_size * max(image_size) / max(best_candidate.size)
        smaller = refine_size(policy.compute_size_for_objects(image_size, SATURATION_PROBE_FACTOR * object_size))
        if smaller.size >= best_candidate.size or not compute_support(smaller):
            break
        best_candidate = smaller
    if card.typical_score is None:
        return best_candidate
    sufficient_support = SUFFICIENT_SUPPORT if len(card.classes) == 1 else SUFFICIENT_MULTICLASS_SUPPORT
    for size in _list_fallback_sizes(image_size, initial_size, CUE_SCALE_FACTOR if measure_tiny_objects else 1):
        if compute_support(best_candidate) >= sufficient_support:
            break
        if evaluate_size(size).has_objects:
            best_candidate = max(best_candidate, refine_size(size), key=compute_support)
    return best_candidate


def _list_fallback_sizes(image_size: Size, initial_size: Size, max_scale: float) -> list[Size]:
    """Larger and smaller sizes in turn. The largest costs the most, so the others are derived from it by halving."""
    # At full size the model detects objects of half `object_size`, so only a small image is upscaled.
    factor = min(max_scale * max(2, max(image_size) / max(initial_size)), MAX_FALLBACK_FACTOR)
    larger_factors: list[float] = []
    while factor >= MIN_LARGER_FALLBACK_FACTOR:
        larger_factors.insert(0, factor)
        factor /= 2
    factors = filter(None, chain.from_iterable(zip_longest(larger_factors, SMALLER_FALLBACK_FACTORS)))
    return [scale_size(image_size, round_scale(factor * max(initial_size) / max(image_size))) for factor in factors]


def merge_secondary_scale(
    primary: Detections, secondary: Detections, factor: float, card: ModelCard, object_size: float
) -> Detections:
    """Add a bundle that was detected only at `factor` times the input size. Both sets are in `primary`'s pixels."""
    size_ratios = np.sqrt(compute_areas(secondary.boxes)) * factor / object_size
    secondary = secondary[(size_ratios > 1 / MAX_SECONDARY_SIZE_RATIO) & (size_ratios < MAX_SECONDARY_SIZE_RATIO)]
    counted = secondary.filter_by_score(card.threshold)
    if len(counted) < SUFFICIENT_SUPPORT or not is_in_distribution(card, counted, strict=True):
        return primary
    secondary = remove_duplicates(secondary, primary.filter_by_score(card.threshold))
    return Detections.concatenate_detections([primary, secondary])


def remove_duplicates(detections: Detections, others: Detections) -> Detections:
    """Either scale may detect a part of the other's object, or several of its objects, as one object."""
    boxes, other_boxes = (expand_boxes(each.boxes, -DUPLICATE_INSET) for each in (detections, others))
    return detections.remove_rows(find_overlapping_pairs(boxes, other_boxes, 0)[0])
