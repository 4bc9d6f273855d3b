"""Ordering images for labelling, so that each next one represents many that the labelled ones do not."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densecount.core.cpus import get_available_cpu_count
from densecount.core.images import load_image
from densecount.errors import ImageError

Features = NDArray[np.float32]

MAX_POOL_SIZE = 2000  # a larger list is sampled evenly
MAX_WORKERS = 4  # each may decode a large image at full size
THUMBNAIL_SIDES = (128, 64, 32, 16, 8)  # the levels of a Laplacian pyramid
BINS_PER_CHANNEL = 4
COLOUR_FEATURE_COUNT = BINS_PER_CHANNEL**3
CONTRAST_PERCENTILES = (50, 75, 95)
MIN_SPREAD = 0.25  # a block of features with a smaller standard deviation holds noise, which must not be amplified


def sort_by_coverage(
    image_paths: Sequence[Path], labelled_paths: Sequence[Path] = (), is_cancelled: Callable[[], bool] = lambda: False
) -> list[Path]:
    """`image_paths`, with the most useful to label first. It needs no model.

    Labelled and unreadable images, and those outside the sample of `MAX_POOL_SIZE`, come last in their given order.
    """
    labelled_set = set(labelled_paths)
    pool = _load_features([path for path in image_paths if path not in labelled_set], is_cancelled)
    if len(pool) > 1:
        features = _normalise_features(
            np.array([*pool.values(), *_load_features(labelled_paths, is_cancelled).values()])
        )
        pool_paths = list(pool)
        ranks = {pool_paths[index]: rank for rank, index in enumerate(_select_medoids(features, len(pool)))}
    else:
        ranks = dict.fromkeys(pool, 0)
    return sorted(image_paths, key=lambda path: ranks.get(path, math.inf))


def _load_features(paths: Sequence[Path], is_cancelled: Callable[[], bool]) -> dict[Path, Features]:
    sample = paths[:: math.ceil(len(paths) / MAX_POOL_SIZE) or 1]
    with ThreadPoolExecutor(min(MAX_WORKERS, get_available_cpu_count())) as executor:
        rows = executor.map(lambda path: None if is_cancelled() else _compute_features(path), sample)
        return {path: row for path, row in zip(sample, rows, strict=True) if row is not None}


def _compute_features(path: Path) -> Features | None:
    """The square root of the RGB histogram, then the log contrast at each scale. None for an unreadable image."""
    try:
        pixels = load_image(path, (THUMBNAIL_SIDES[0],) * 2)
    except ImageError:
        return None
    bin_indices = pixels.reshape(-1, 3) // (256 // BINS_PER_CHANNEL) @ BINS_PER_CHANNEL ** np.arange(3)
    histogram = np.bincount(bin_indices, minlength=COLOUR_FEATURE_COUNT) / len(bin_indices)
    grey = Image.fromarray(pixels).convert("F")
    contrasts = [
        np.percentile(np.abs(np.asarray(fine) - np.asarray(coarse.resize(fine.size))), CONTRAST_PERCENTILES)
        for fine, coarse in pairwise(grey.resize((side, side)) for side in THUMBNAIL_SIDES)
    ]
    return np.concatenate([np.sqrt(histogram), *np.log1p(contrasts)]).astype(np.float32)


def _normalise_features(features: Features) -> Features:
    """Give colour and contrast the same total variance."""
    blocks = np.hsplit(features - features.mean(0), [COLOUR_FEATURE_COUNT])
    return np.hstack([block / max(np.sqrt(block.var(0).sum()), MIN_SPREAD) for block in blocks])


def _select_medoids(features: Features, pool_size: int) -> Iterator[int]:
    """Greedy facility location among the first `pool_size` rows. The other rows are already selected.

    Each index most reduces the sum of the distances from the pool's rows to their nearest selected row.
    """
    norms = np.square(features).sum(1)
    distances = np.sqrt((norms[:, None] + norms[:pool_size] - 2 * features @ features[:pool_size].T).clip(0))
    nearest_distances = distances[pool_size:].min(0, initial=distances.max())
    # A gain never grows, so a stale one is an upper bound, and only the heap's top needs recomputing.
    heap = [(-math.inf, index) for index in range(pool_size)]
    while heap:
        _, index = heapq.heappop(heap)
        entry = -float((nearest_distances - distances[index]).clip(0).sum()), index
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            nearest_distances = np.minimum(nearest_distances, distances[index])
            yield index
