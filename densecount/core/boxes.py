"""Box geometry. Boxes are float32 rows of (x1, y1, x2, y2), in pixels, with the origin at the top-left corner."""

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float32]
Size = tuple[int, int]  # width, height
BORDER_MARGIN = 0.05  # a box within this fraction of its size from the image border is truncated


def compute_areas(boxes: Boxes) -> NDArray[np.float32]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def compute_sizes(boxes: Boxes) -> NDArray[np.float32]:
    """The square root of each box's area."""
    return np.sqrt(compute_areas(boxes))


def compute_centres(boxes: Boxes) -> NDArray[np.float32]:
    return (boxes[:, :2] + boxes[:, 2:]) / np.float32(2)


def compute_median_size(boxes: Boxes) -> float:
    """The square root of the median box area, in pixels."""
    return float(np.sqrt(np.median(compute_areas(boxes))))


def compute_pairwise_iou(first_boxes: Boxes, second_boxes: Boxes) -> NDArray[np.float32]:
    width = np.minimum(first_boxes[:, None, 2], second_boxes[:, 2]) - np.maximum(
        first_boxes[:, None, 0], second_boxes[:, 0]
    )
    height = np.minimum(first_boxes[:, None, 3], second_boxes[:, 3]) - np.maximum(
        first_boxes[:, None, 1], second_boxes[:, 1]
    )
    intersection = width.clip(min=0) * height.clip(min=0)
    return intersection / np.maximum(
        compute_areas(first_boxes)[:, None] + compute_areas(second_boxes) - intersection, 1e-9
    )


def rescale_boxes(boxes: Boxes, old_size: Size, new_size: Size) -> Boxes:
    return boxes * np.array([new_size[0] / old_size[0], new_size[1] / old_size[1]] * 2, np.float32)


def expand_boxes(boxes: Boxes, fraction: float) -> Boxes:
    """Move each edge outwards by `fraction` of the box's width or height."""
    margin = np.float32(fraction) * (boxes[:, 2:] - boxes[:, :2])
    return boxes + np.hstack([-margin, margin])


def clip_boxes(boxes: Boxes, image_size: Size) -> Boxes:
    return boxes.clip(0, np.array(image_size * 2, np.float32))


def find_truncated_boxes(boxes: Boxes, image_size: Size) -> NDArray[np.bool_]:
    """Whether each box touches the image's border."""
    border_distances = np.minimum(boxes[:, :2], image_size - boxes[:, 2:]).min(1)
    return np.less(border_distances, BORDER_MARGIN * compute_sizes(boxes))


def flip_boxes(boxes: Boxes, width: float) -> Boxes:
    """The boxes after a horizontal flip of an image that is `width` pixels wide."""
    return boxes[:, [2, 1, 0, 3]] * np.array([-1, 1, -1, 1], np.float32) + np.array([width, 0, width, 0], np.float32)
