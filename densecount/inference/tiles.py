"""Inference on a large image in overlapping tiles, which bounds memory use."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, Size, compute_centres
from densecount.core.detections import Detections
from densecount.core.images import Pixels
from densecount.core.overlaps import find_overlapping_pairs
from densecount.inference.backend import Backend, Tiling

# All lengths are in pixels.
TILE_ALIGNMENT = 32  # the network's largest stride, so that two tiles give the same features for a shared object
SEAM_TOLERANCE = 8  # two tiles may locate a centre on opposite sides of a seam, so both report it and one is dropped
DUPLICATE_IOU = 0.4


class Tile(NamedTuple):
    pixels: Pixels  # with the margin
    offset: Boxes  # added to a box in `pixels`, it gives the box in the image
    core: Boxes  # one box, in the image

    def contains_points(self, points: NDArray[np.float32], tolerance: float = 0) -> NDArray[np.bool_]:
        """Whether each point is in the core, or within `tolerance` of it."""
        return np.logical_and(points >= self.core[:2] - tolerance, points <= self.core[2:] + tolerance).all(1)


class TiledBackend(Backend):
    """Wraps a backend, which gets each image's tiles in batches of equal shape."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        return [self._predict_tiles(image, min_score) for image in images]

    def _predict_tiles(self, image: Pixels, min_score: float) -> Detections:
        size, tiles = (image.shape[1], image.shape[0]), split_image(image, self._backend.tiling)
        if len(tiles) == 1:
            return self._backend(image, min_score)
        tile_detections = []
        for detections, tile in zip(
            self._backend.predict_images([tile.pixels for tile in tiles], min_score), tiles, strict=True
        ):
            detections = detections.replace_boxes(detections.boxes + tile.offset)
            box_centres = compute_centres(detections.boxes).clip(0, size)
            tile_detections.append(detections[tile.contains_points(box_centres, SEAM_TOLERANCE)])
        return _merge_tiles(tile_detections, size, self._backend.tiling)


def split_image(image: Pixels, tiling: Tiling) -> list[Tile]:
    tiles = []
    for (top, bottom), (left, right) in product(*(_split_axis(length, tiling) for length in image.shape[:2])):
        x, y = max(left - tiling.margin, 0), max(top - tiling.margin, 0)
        pixels = image[y : bottom + tiling.margin, x : right + tiling.margin]
        tiles.append(Tile(pixels, np.array([x, y, x, y], np.float32), np.array([left, top, right, bottom], np.float32)))
    return tiles


def _split_axis(length: int, tiling: Tiling) -> list[tuple[int, int]]:
    """The start and end of each core along an axis."""
    step = TILE_ALIGNMENT * math.ceil(length / math.ceil(length / tiling.max_core_size) / TILE_ALIGNMENT)
    return list(pairwise([*range(0, length, step), length]))


def _merge_tiles(tile_detections: list[Detections], image_size: Size, tiling: Tiling) -> Detections:
    """Near a seam, drop each detection that overlaps a higher-scoring one from another tile."""
    detections = Detections.concatenate_detections(tile_detections)
    tile_indices = np.repeat(np.arange(len(tile_detections)), list(map(len, tile_detections)))
    is_near_seam = np.zeros(len(detections), bool)
    for coordinates, length in zip(compute_centres(detections.boxes).T, image_size, strict=True):
        for seam, _ in _split_axis(length, tiling)[1:]:
            is_near_seam |= np.abs(coordinates - seam) < tiling.margin
    rows = np.flatnonzero(is_near_seam)
    rows = rows[np.argsort(-detections.scores[rows], kind="stable")]
    first_ranks, second_ranks = find_overlapping_pairs(detections.boxes[rows], detections.boxes[rows], DUPLICATE_IOU)
    is_duplicate = (first_ranks < second_ranks) & (tile_indices[rows[first_ranks]] != tile_indices[rows[second_ranks]])
    is_kept = np.ones(len(detections), bool)
    is_kept[rows[second_ranks[is_duplicate]]] = False
    return detections[is_kept]
