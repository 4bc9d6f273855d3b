"""Draws what lies directly behind the objects onto the uint8 background."""

import cv2
import numpy as np
from numpy.random import Generator

from densecount.rendering import paint
from densecount.rendering.objects.classes import ObjectClass
from densecount.rendering.objects.layouts import Layout
from densecount.rendering.objects.palettes import sample_object_colour
from densecount.rendering.paint import Array, to_float32


def draw_supports(rng: Generator, pixels: Array, layout_name: str, layout: Layout, object_class: ObjectClass) -> None:
    """Mortar, shelves, the shafts of a stack, or the dark interior of a pile."""
    side, object_colour = len(pixels), object_class.palette[0]
    centres, radii = layout.centres + side / 2, np.sqrt(abs(np.linalg.det(layout.matrices))) / 2
    if layout_name == "wall" and layout.cell_extent is not None:
        corners = 0.6 * layout.cell_extent * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        mortar = (paint.sample_colour(rng), np.full(3, 0.72), object_colour * 0.5)[rng.integers(3)]
        for centre, matrix in zip(centres, layout.matrices, strict=True):
            paint.fill_polygon(pixels, centre + corners @ matrix.T, mortar)
    elif layout_name == "shelf":
        pixels[:] = cv2.convertScaleAbs(pixels, alpha=rng.uniform(0.15, 0.9))
        board_colour = sample_object_colour(rng)
        for board in np.array(layout.boards) + side / 2:
            paint.fill_polygon(pixels, board, board_colour)
            for fraction in rng.random(rng.integers(12)):  # price tags
                top, bottom = board[[0, 3]] + fraction * (board[[1, 2]] - board[[0, 3]])
                tag = np.array([top, top, bottom, bottom]) + np.array([[0, 0], [14, 0], [14, 0], [0, 0]])
                paint.fill_polygon(pixels, tag, to_float32([0.9, 0.9, rng.choice([0.2, 0.9])]))
    elif layout_name == "stack" and object_class.category == "disc":
        offset, shaft_colour = rng.normal(0, 22, 2), object_colour * rng.uniform(0.3, 0.8)
        for index in (centres @ -offset).argsort():
            shaft = np.array([centres[index], 0.9 * centres[index] + 0.05 * side + offset])
            for width, gain in ((1.8, 0.5), (1, 0.9)):
                paint.draw_polyline(pixels, shaft, shaft_colour * gain, width * radii[index])
    if layout_name in ("pile", "stack", "crowd"):
        coverage: Array = np.zeros((side // 4, side // 4), np.float32)
        for (x, y), radius in zip((centres / 4).astype(int).tolist(), radii, strict=True):
            cv2.circle(coverage, (x, y), round(radius / 4), 1, -1)
        coverage = cv2.resize(cv2.GaussianBlur(coverage, (0, 0), 4), (side, side))
        pixels[:] = paint.apply_gain(pixels, 1 - (2 * coverage - 0.8).clip(0, rng.uniform(0.3, 0.95)))
