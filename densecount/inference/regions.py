"""The region of interest of `count --region`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, Size, compute_centres
from densecount.core.detections import Detections
from densecount.errors import UsageError


@dataclass(frozen=True, eq=False)
class Region:
    """A polygon, in pixels of the upright, full-size image."""

    corners: NDArray[np.float64]

    @classmethod
    def parse_coordinates(cls, coordinates: str | Sequence[float] | Sequence[Sequence[float]]) -> Self:
        """From two opposite corners of a box, or three or more vertices of a polygon."""
        try:
            values = re.split(r"[\s,;]+", coordinates.strip()) if isinstance(coordinates, str) else coordinates
            corners = np.array(values, np.float64).reshape(-1, 2)
        except ValueError:
            corners = np.empty((0, 2))
        if len(corners) == 2:
            (x1, y1), (x2, y2) = corners
            corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        if not (len(corners) and np.isfinite(corners).all() and np.linalg.matrix_rank(corners - corners[0]) == 2):
            raise UsageError(f"the region {coordinates} has no area; give x1,y1,x2,y2 or a polygon's x,y pairs")
        if corners.max() <= 1:
            raise UsageError(f"the region {coordinates} is under one pixel; give pixels, not normalised coordinates")
        return cls(corners)

    def is_outside_image(self, image_size: Size) -> bool:
        return bool((self.corners.min(0) >= image_size).any() or (self.corners.max(0) <= 0).any())

    def select_detections(self, detections: Detections) -> Detections:
        return detections[self.contains_centres(detections.boxes)]

    def contains_centres(self, boxes: Boxes) -> NDArray[np.bool_]:
        """Whether each box's centre is inside the polygon, by the even-odd rule."""
        x, y = compute_centres(boxes).T
        is_inside = np.zeros(len(boxes), bool)
        for (x1, y1), (x2, y2) in zip(self.corners, np.roll(self.corners, 1, axis=0), strict=True):
            if y1 != y2:
                is_inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
        return is_inside
