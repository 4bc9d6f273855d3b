"""Boxes for point labels: from the spacing of their neighbours, or from a detector's boxes around them."""

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, Size, clip_boxes, compute_centres, expand_boxes
from densecount.core.dataset import Labels
from densecount.core.detections import Detections
from densecount.core.overlaps import find_overlapping_pairs

Points = NDArray[np.float32]
NEIGHBOUR_COUNT = 5
CHUNK_SIZE = 256
MIN_SIDE = 4
SINGLE_POINT_FRACTION = 0.1  # of the image's shorter side, for a point without neighbours
CENTRE_INSET = 0.2  # a point matches a box if it is inside when each side moves in by this fraction


def estimate_point_boxes(labels: Labels, image_size: Size, known_boxes: Boxes | None = None) -> Boxes:
    """A box for each point, with the sides of the nearest boxes, or without any, the local distance between points."""
    points, boxes = labels.points, labels.objects.boxes
    boxes = boxes if known_boxes is None else np.vstack([boxes, known_boxes])
    if len(boxes):
        sides = np.median((boxes[:, 2:] - boxes[:, :2])[_find_neighbours(points, compute_centres(boxes))], axis=1)
    elif len(points) > 1:
        neighbours = _find_neighbours(points, points)  # the first is the point itself
        spacings = np.linalg.norm(points - points[neighbours[:, 1]], axis=1)
        sides = np.median(spacings[neighbours], axis=1, keepdims=True)
    else:
        sides = np.full((1, 1), SINGLE_POINT_FRACTION * min(image_size))
    half_sides = np.maximum(sides, MIN_SIDE) / 2
    return clip_boxes(np.hstack([points - half_sides, points + half_sides], dtype=np.float32), image_size)


def match_detections(points: Points, detections: Detections) -> tuple[NDArray[np.intp], Detections]:
    """The rows of the points that have a detection, and the best-scoring one whose centre holds that point alone."""
    detections = detections.sort_by_score()
    centre_regions = expand_boxes(detections.boxes, -CENTRE_INSET)
    rows, detection_rows = find_overlapping_pairs(np.hstack([points - 0.5, points + 0.5]), centre_regions, 0)
    pairs = np.flatnonzero(np.bincount(detection_rows)[detection_rows] == 1)
    pairs = pairs[np.argsort(detection_rows[pairs])]
    matched_rows, first_pairs = np.unique(rows[pairs], return_index=True)
    return matched_rows, detections[detection_rows[pairs[first_pairs]]]


def replace_points(labels: Labels, point_boxes: Boxes) -> Labels:
    """`labels` with the row of `point_boxes` in place of each point."""
    added = Labels.from_arrays(point_boxes, labels.point_classes)
    columns = (np.concatenate([getattr(labels, name), getattr(added, name)]) for name in ("boxes", "classes", "crowd"))
    return Labels.from_arrays(*columns, ignored=labels.ignored)


def _find_neighbours(queries: Points, points: Points) -> NDArray[np.intp]:
    """For each query, the rows of its nearest `points`, nearest first."""
    distances = (
        np.square(queries[start : start + CHUNK_SIZE, None] - points).sum(2)
        for start in range(0, len(queries), CHUNK_SIZE)
    )
    return np.vstack([chunk.argsort(1)[:, :NEIGHBOUR_COUNT] for chunk in distances])
