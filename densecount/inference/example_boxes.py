"""Parsing and validating the boxes that a user gives as examples."""

import re
from collections.abc import Sequence

import numpy as np

from densecount.core.boxes import Boxes, Size, clip_boxes, compute_areas, compute_pairwise_iou
from densecount.errors import UsageError

BoxCoordinates = str | Sequence[float]
MAX_BOX_COUNT = 100
MIN_SIDE, MIN_SIZE = 3, 6  # pixels. A size is the square root of the area
MIN_INSIDE_FRACTION = 0.5  # of a box's area
CONFLICT_IOU = 0.7


def parse_examples(
    examples: Sequence[BoxCoordinates], counter_examples: Sequence[BoxCoordinates], image_size: Size
) -> tuple[Boxes, Boxes]:
    """The boxes of both kinds, clipped to the image. Each is given as two opposite corners."""
    if not len(examples):
        raise UsageError("counting by example needs at least one example, as x1,y1,x2,y2")
    if (box_count := len(examples) + len(counter_examples)) > MAX_BOX_COUNT:
        raise UsageError(f"{box_count} examples are more than the limit of {MAX_BOX_COUNT}; three usually suffice")
    positive, negative = (
        np.array([_parse_box(box, name, image_size) for box in boxes], np.float32).reshape(-1, 4)
        for name, boxes in (("example", examples), ("counter-example", counter_examples))
    )
    for row, _ in np.argwhere(compute_pairwise_iou(negative, positive) > CONFLICT_IOU):
        raise UsageError(f"the counter-example {_format_box(negative[row])} is also an example; remove one of them")
    return positive, negative


def parse_corners(coordinates: BoxCoordinates) -> Boxes | None:
    """The four values as float32, or None unless they are four finite numbers."""
    try:
        values = re.split(r"[\s,;]+", coordinates.strip()) if isinstance(coordinates, str) else coordinates
        with np.errstate(over="ignore"):  # the result is then infinite
            corners = np.array(values, np.float32)
    except (ValueError, TypeError):
        return None
    return corners if corners.shape == (4,) and np.isfinite(corners).all() else None


def _parse_box(coordinates: BoxCoordinates, name: str, image_size: Size) -> Boxes:
    if (corners := parse_corners(coordinates)) is None:
        raise UsageError(f"the {name} {coordinates!r} is not a box; give four numbers, x1,y1,x2,y2, in pixels")
    subject = f"the {name} {_format_box(corners)}"
    box = np.sort(corners.reshape(2, 2), 0).reshape(1, 4)
    if (box[0, :2] == box[0, 2:]).any():
        raise UsageError(f"{subject} has no area; give two opposite corners, x1,y1,x2,y2")
    if box.min() >= 0 and box.max() <= 1:
        raise UsageError(f"{subject} is under one pixel; give pixels, not normalised coordinates")
    clipped = clip_boxes(box, image_size)
    inside_fraction = ((clipped[0, 2:] - clipped[0, :2]) / (box[0, 2:] - box[0, :2])).prod()
    if inside_fraction < MIN_INSIDE_FRACTION:
        raise UsageError(
            f"{subject} lies {'mostly ' if inside_fraction else ''}outside the photo's "
            f"{image_size[0]} x {image_size[1]} pixels; give its corners in the upright photo"
        )
    width, height = clipped[0, 2:] - clipped[0, :2]
    if min(width, height) < MIN_SIDE or compute_areas(clipped)[0] < MIN_SIZE**2:
        raise UsageError(
            f"{subject} measures {width:g} x {height:g} pixels, but needs an area of {MIN_SIZE**2} and sides of "
            f"{MIN_SIDE}; box a whole object, or use a larger photo"
        )
    return clipped[0]


def _format_box(box: Boxes) -> str:
    return ",".join(f"{value:g}" for value in box)
