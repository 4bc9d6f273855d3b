"""Counting a distant bundle in an enlarged crop. At the selected scale, it shows only as a cluster of tiny boxes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import (
    Boxes,
    Size,
    clip_boxes,
    compute_centres,
    compute_median_size,
    compute_sizes,
    expand_boxes,
    rescale_boxes,
)
from densecount.core.detections import Detections
from densecount.inference.backend import Backend
from densecount.inference.bundles import MIN_BUNDLE_SIZE, find_linked_components, find_nearest_indices
from densecount.inference.card import ModelCard
from densecount.inference.out_of_distribution import MIN_PACKED_COUNT, is_in_distribution, remove_outliers
from densecount.inference.scale_search import remove_duplicates
from densecount.inference.source import ImageSource
from densecount.inference.tiles import TiledBackend

MIN_CUE_SCORE, MIN_CUE_COUNT = 0.02, 6
CUE_LINK_MARGIN = 1  # as `bundles.LINK_MARGIN`, and wider since most of the ends give no cue
MAX_CLUSTER_COUNT = 3  # the largest are examined
MAX_CROP_GROWTH_STEPS = 3
MAX_ZOOM = 8
MAX_PROBE_UPSCALING = 2  # from a reduced decoding, which is faster
CUE_SIZE_FACTOR = 0.7  # the boxes of tiny objects are too large
# In multiples of the model's object size, at the selected scale.
MAX_CUE_SIZE = 0.55
MAX_FAR_SIZE = 0.7  # smaller objects are taken from the crop
MIN_UNVERIFIED_SIZE = 0.4  # a smaller cue is counted only if a crop confirms its cluster
# In multiples of the far objects' size.
PROBE_SIDE = 7  # a small crop tests each cluster first, since gravel gives cues too
CROP_MARGIN = 3


@dataclass(frozen=True)
class FarBundleSearch:
    """All boxes are in pixels of `input_size`. A crop is an array of one box."""

    source: ImageSource
    input_size: Size
    card: ModelCard
    object_size: float
    backend: Backend
    score_floor: float  # at most `MIN_CUE_SCORE`

    def add_bundles(self, primary: Detections, candidates: Detections) -> Detections:
        """`candidates` are all detections from `MIN_CUE_SCORE`, of which `primary` holds the accepted ones."""
        cues, counted = self._select_cues(candidates), primary.filter_by_score(self.card.threshold)
        cues = remove_duplicates(cues, counted[~self._is_smaller(counted.boxes, MAX_FAR_SIZE)])  # parts of near objects
        crops: list[Boxes] = []
        for cluster in _find_clusters(cues.boxes, MIN_CUE_COUNT):
            if any(self._is_within(cluster, crop).mean() > 0.5 for crop in crops):
                continue
            if far_size := self._probe_cluster(cluster):
                crop, far = self._detect_bundle(cluster, far_size)
                counted = far.filter_by_score(self.card.threshold)
                if len(counted) >= MIN_BUNDLE_SIZE and is_in_distribution(self.card, counted, strict=True):
                    primary = self._merge_crop(primary, far, crop)
                    crops.append(crop)
                    continue
            is_within = self._is_within(primary.boxes, self._get_crop(cluster, self.object_size / 4))
            primary = primary[~(is_within & self._is_smaller(primary.boxes, MIN_UNVERIFIED_SIZE))]
        return primary

    def measure_objects(self, candidates: Detections) -> float | None:
        """The size of the objects in the largest cluster of cues that proves to be a bundle, if there is one."""
        clusters = _find_clusters(self._select_cues(candidates).boxes, MIN_PACKED_COUNT)
        return next(filter(None, map(self._probe_cluster, clusters)), None)

    def _select_cues(self, candidates: Detections) -> Detections:
        return candidates[self._is_smaller(candidates.boxes, MAX_CUE_SIZE)].filter_by_score(MIN_CUE_SCORE)

    def _probe_cluster(self, cluster: Boxes) -> float | None:
        """The size of the objects in the middle of `cluster`, or None if they are not a far bundle's."""
        centres, size = compute_centres(cluster), CUE_SIZE_FACTOR * compute_median_size(cluster)
        [index] = find_nearest_indices(np.median(centres, 0, keepdims=True), centres)
        probe = self._get_crop(np.tile(centres[index], (1, 2)), PROBE_SIDE * size / 2)
        counted = self._detect_in_crop(probe, size, MAX_PROBE_UPSCALING).filter_by_score(self.card.threshold)
        if not is_in_distribution(self.card, counted):
            return None
        is_whole = self._is_within(counted.boxes, probe)
        size = compute_median_size(counted.boxes[is_whole] if is_whole.any() else counted.boxes)
        return size if size < MAX_FAR_SIZE * self.object_size else None

    def _detect_bundle(self, cluster: Boxes, size: float) -> tuple[Boxes, Detections]:
        """A crop that grows until it holds the whole bundle, and its detections."""
        crop = self._get_crop(cluster, CROP_MARGIN * size)
        far = self._detect_in_crop(crop, size)
        for step in range(1, MAX_CROP_GROWTH_STEPS + 1):
            boxes = far.filter_by_score(self.card.threshold).boxes
            outer_boxes = boxes[
                self._is_smaller(boxes, MAX_FAR_SIZE) & ~self._is_within(expand_boxes(boxes, 0.6), crop)
            ]
            if len(outer_boxes) < 2:
                break
            crop = self._get_crop(np.vstack([crop, self._get_crop(outer_boxes, CROP_MARGIN * size * 2**step)]), 0)
            far = self._detect_in_crop(crop, size)
        return crop, far

    def _detect_in_crop(self, crop: Boxes, size: float, max_upscaling: float = 1) -> Detections:
        """The crop is enlarged so that objects of `size` have the model's object size."""
        source, input_size = self.source, self.input_size
        scale = min(self.object_size / size, MAX_ZOOM) * input_size[0] / source.size[0]
        pixels, shown_box = source.get_crop(rescale_boxes(crop, input_size, source.size), scale, max_upscaling)
        detections = remove_outliers(self.card, TiledBackend(self.backend)(pixels, self.score_floor))
        left, top, right, bottom = rescale_boxes(shown_box, source.size, input_size)[0]
        boxes = rescale_boxes(detections.boxes, pixels.shape[1::-1], (right - left, bottom - top))
        return detections.replace_boxes(boxes + np.array([left, top, left, top]))

    def _merge_crop(self, primary: Detections, far: Detections, crop: Boxes) -> Detections:
        far = far[self._is_smaller(far.boxes, MAX_FAR_SIZE) & self._is_within(far.boxes, crop)]
        primary = primary[~(self._is_smaller(primary.boxes, MAX_CUE_SIZE) & self._is_within(primary.boxes, crop))]
        far = remove_duplicates(far, primary.filter_by_score(self.card.threshold))
        primary = remove_duplicates(primary, far.filter_by_score(self.card.threshold))
        return Detections.concatenate_detections([primary, far])

    def _get_crop(self, boxes: Boxes, margin: float) -> Boxes:
        corners = np.hstack([boxes[:, :2].min(0) - margin, boxes[:, 2:].max(0) + margin])
        return clip_boxes(corners[None], self.input_size)

    def _is_smaller(self, boxes: Boxes, size_ratio: float) -> NDArray[np.bool_]:
        return compute_sizes(boxes) < size_ratio * self.object_size

    def _is_within(self, boxes: Boxes, crop: Boxes) -> NDArray[np.bool_]:
        """Whether each box is clear of the edges of `crop`, other than those that the input shares."""
        boxes = clip_boxes(expand_boxes(boxes, 0.1), self.input_size)
        return np.logical_and(boxes[:, :2] >= crop[:, :2], boxes[:, 2:] <= crop[:, 2:]).all(1)


def _find_clusters(boxes: Boxes, min_count: int) -> Iterator[Boxes]:
    components = find_linked_components(boxes, CUE_LINK_MARGIN)
    counts = np.bincount(components)
    for component in np.argsort(-counts, kind="stable")[:MAX_CLUSTER_COUNT]:
        if counts[component] >= min_count:
            yield boxes[components == component]
