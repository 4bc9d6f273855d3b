"""Descriptors of a photo's candidate detections: similar candidates are close in Euclidean distance."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densecount.core.boxes import (
    Boxes,
    compute_areas,
    compute_centres,
    compute_median_size,
    expand_boxes,
    rescale_boxes,
)
from densecount.core.detections import Detections
from densecount.core.overlaps import find_overlapping_pairs
from densecount.inference.resize import scale_size
from densecount.inference.source import ImageSource

Descriptors = NDArray[np.float32]  # a row for each candidate

PATCH_SIDE = 6  # pixels
PATCH_MARGIN = 0.15  # of context on each side, as a fraction of the box
DECODED_OBJECT_SIZE = 16  # pixels
MAX_DECODED_PIXELS = 8_000_000
COMPONENT_COUNT = 24
MAX_FITTED_ROWS = 500  # for the principal components
NEIGHBOURHOOD_MARGIN = 0.5


class FeatureWeights(NamedTuple):
    """The inverse of each feature's length scale."""

    appearance: float
    size: float
    aspect: float
    score: float
    overlap: float
    neighbours: float
    position: float


# Patches that differ a little may show different things, whereas embeddings generalise across the photo.
PATCH_WEIGHTS = FeatureWeights(appearance=3, size=1, aspect=2, score=0.5, overlap=2, neighbours=0.15, position=0.2)
EMBEDDING_WEIGHTS = FeatureWeights(
    appearance=1, size=1, aspect=0.4, score=0.5, overlap=1.5, neighbours=0.4, position=0.02
)


def compute_descriptors(source: ImageSource, candidates: Detections, threshold: float) -> Descriptors:
    """The candidates' appearance (their embeddings, or else their pixels), shape, score, neighbourhood and position."""
    if not len(candidates):
        return np.zeros((0, 0), np.float32)
    boxes, scores = candidates.boxes, candidates.scores
    weights = PATCH_WEIGHTS if candidates.embeddings is None else EMBEDDING_WEIGHTS
    appearance = _extract_patches(source, boxes) if candidates.embeddings is None else candidates.embeddings
    width, height = np.log(np.maximum(boxes[:, 2:] - boxes[:, :2], 1)).T
    expanded_boxes = expand_boxes(boxes, NEIGHBOURHOOD_MARGIN)
    neighbour_rows, _ = find_overlapping_pairs(expanded_boxes, boxes[scores >= threshold], 0)
    neighbour_counts = np.bincount(neighbour_rows, minlength=len(boxes)) - (scores >= threshold)
    features = {
        "appearance": _compute_principal_components(appearance),
        "size": (width + height) / 2,
        "aspect": width - height,
        "score": scores,
        "overlap": _compute_covered_fractions(candidates),
        "neighbours": np.sqrt(neighbour_counts),
        "position": compute_centres(boxes) / compute_median_size(boxes),
    }
    return np.column_stack([weight * features[name] for name, weight in weights._asdict().items()]).astype(np.float32)


def _extract_patches(source: ImageSource, boxes: Boxes) -> Descriptors:
    scale = min(
        1, DECODED_OBJECT_SIZE / compute_median_size(boxes), math.sqrt(MAX_DECODED_PIXELS / math.prod(source.size))
    )
    size = scale_size(source.size, scale)
    image = Image.fromarray(source.get_pixels(size))
    regions = rescale_boxes(expand_boxes(boxes, PATCH_MARGIN), source.size, size).clip(0, size * 2)
    patches = [
        image.resize((PATCH_SIDE, PATCH_SIDE), Image.Resampling.BILINEAR, tuple(box)) for box in regions.tolist()
    ]
    return np.array(patches, np.float32).reshape(len(boxes), -1)


def _compute_principal_components(features: Descriptors) -> Descriptors:
    """The leading components, scaled so that the mean squared norm is 1."""
    centred = features - features.mean(0)
    axes = np.linalg.svd(centred[:: math.ceil(len(centred) / MAX_FITTED_ROWS)], full_matrices=False).Vh
    components = centred @ axes[:COMPONENT_COUNT].T
    return components / max(np.sqrt(np.square(components).sum(1).mean()), 1e-6)


def _compute_covered_fractions(candidates: Detections) -> NDArray[np.float32]:
    """The fraction of each box that higher-scoring boxes cover. A duplicate's is close to 1."""
    boxes, scores = candidates.boxes, candidates.scores
    rows, other_rows = find_overlapping_pairs(boxes, boxes, 0)
    starts, ends = (
        np.maximum(boxes[rows, :2], boxes[other_rows, :2]),
        np.minimum(boxes[rows, 2:], boxes[other_rows, 2:]),
    )
    areas = (ends - starts).prod(1) * (scores[other_rows] > scores[rows])
    return np.minimum(np.bincount(rows, areas, len(boxes)) / compute_areas(boxes), 1).astype(np.float32)
