"""Clustering detections into bundles: spatially connected groups of objects."""

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, Size, compute_centres, expand_boxes
from densecount.core.detections import Detections
from densecount.core.overlaps import find_connected_components, find_overlapping_pairs

LINK_MARGIN = 0.6  # two boxes are linked if they overlap when each side moves out by this fraction of the box's size
MIN_BUNDLE_SIZE = 8  # the boxes of a smaller component are assigned to the nearest bundle


def find_linked_components(boxes: Boxes, margin: float) -> NDArray[np.intp]:
    expanded_boxes = expand_boxes(boxes, margin)
    return find_connected_components(len(boxes), *find_overlapping_pairs(expanded_boxes, expanded_boxes, 0))


def assign_bundle_indices(boxes: Boxes) -> NDArray[np.intp]:
    """The bundle index of each box. Bundles are ordered left to right."""
    components = find_linked_components(boxes, LINK_MARGIN)
    is_in_bundle = np.bincount(components)[components] >= MIN_BUNDLE_SIZE
    if not is_in_bundle.any():
        return np.zeros(len(boxes), np.intp)
    box_centres = compute_centres(boxes)
    nearest_indices = find_nearest_indices(box_centres[~is_in_bundle], box_centres[is_in_bundle])
    components[~is_in_bundle] = components[is_in_bundle][nearest_indices]
    _, components = np.unique(components, return_inverse=True)
    mean_x = np.bincount(components, box_centres[:, 0]) / np.bincount(components)
    return np.argsort(np.argsort(mean_x))[components]


def select_central_bundle(detections: Detections, threshold: float, image_size: Size) -> Detections:
    """The bundle nearest the image centre. A detection below `threshold` belongs to the bundle nearest to it."""
    is_counted = detections.scores >= threshold
    if not is_counted.any():
        return detections
    box_centres = compute_centres(detections.boxes)
    counted_centres = box_centres[is_counted]
    counted_bundle_indices = assign_bundle_indices(detections.boxes[is_counted])
    bundle_indices = np.zeros(len(detections), np.intp)
    bundle_indices[is_counted] = counted_bundle_indices
    nearest_indices = find_nearest_indices(box_centres[~is_counted], counted_centres)
    bundle_indices[~is_counted] = counted_bundle_indices[nearest_indices]
    image_centre = np.array([image_size], np.float32) / np.float32(2)
    central_index = counted_bundle_indices[find_nearest_indices(image_centre, counted_centres)[0]]
    return detections[bundle_indices == central_index]


def find_nearest_indices(queries: NDArray[np.float32], points: NDArray[np.float32]) -> NDArray[np.intp]:
    x, y = np.ascontiguousarray(points.T)
    return np.array([np.argmin((x - query_x) ** 2 + (y - query_y) ** 2) for query_x, query_y in queries], np.intp)
