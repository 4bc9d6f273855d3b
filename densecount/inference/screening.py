"""Skipping an enlarged pass if a sample of its tiles has no objects."""

import math
from collections.abc import Sequence

from densecount.core.boxes import Size
from densecount.core.detections import Detections
from densecount.core.images import Pixels
from densecount.inference.backend import Backend
from densecount.inference.card import ModelCard
from densecount.inference.out_of_distribution import is_in_distribution

MAX_UNSCREENED_TILE_COUNT = 4
MAX_UNSCREENED_AREA_RATIO = 3  # to the image's initial input size. It includes the tiles' margins


class ScreeningBackend(Backend):
    """Wraps a slow backend, under a `TiledBackend`. It bounds the cost of a scale search that finds nothing.

    It misses objects that lie only in the other tiles, so it suits pseudo-labelling and not counting.
    """

    def __init__(self, backend: Backend, card: ModelCard, image_size: Size) -> None:
        self._backend, self._card = backend, card
        self._max_unscreened_area = MAX_UNSCREENED_AREA_RATIO * math.prod(card.resize.compute_initial_size(image_size))
        self.max_batch_pixels, self.tiling = backend.max_batch_pixels, backend.tiling

    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        return self._backend.predict_batch(images, min_score)

    def predict_images(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        areas = [math.prod(image.shape[:2]) for image in images]
        if len(images) <= MAX_UNSCREENED_TILE_COUNT or sum(areas) <= self._max_unscreened_area:
            return self._backend.predict_images(images, min_score)
        # The interior tiles are the largest, since they have a margin on every side.
        max_area = max(areas)
        interior_indices = [index for index, area in enumerate(areas) if area == max_area]
        sampled_indices = sorted({interior_indices[third * len(interior_indices) // 3] for third in (1, 2)})
        results, card = self._predict_selection(images, sampled_indices, min_score), self._card
        if not any(is_in_distribution(card, each.filter_by_score(card.threshold)) for each in results.values()):
            return [Detections.from_arrays()] * len(images)
        results |= self._predict_selection(images, sorted(range(len(images)) - results.keys()), min_score)
        return [results[index] for index in range(len(images))]

    def _predict_selection(
        self, images: Sequence[Pixels], indices: Sequence[int], min_score: float
    ) -> dict[int, Detections]:
        detections = self._backend.predict_images([images[index] for index in indices], min_score)
        return dict(zip(indices, detections, strict=True))
