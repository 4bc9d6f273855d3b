"""Mud and paint on end faces. Each function returns the faces' colours, and stains only some scenes."""

import numpy as np

from densecount.rendering.materials import FaceGrid
from densecount.rendering.paint import Array, blend_colours, to_float32

MUDS = to_float32([[0.45, 0.36, 0.26], [0.62, 0.55, 0.44], [0.22, 0.18, 0.14], [0.7, 0.7, 0.68]])
PAINTS = to_float32([[0.85, 0.12, 0.1], [0.95, 0.3, 0.4], [0.15, 0.35, 0.8], [0.95, 0.5, 0.1], [0.08, 0.08, 0.08]])


def add_mud(faces: FaceGrid, colour: Array, probability: float) -> Array:
    if faces.rng.random() >= probability:
        return colour
    field = faces.generate_noise(0.8) + faces.sample_per_variant(-2.5, 0.8) + faces.x * faces.sample_per_variant(0, 1)
    mud = faces.sample_colours(MUDS) * (1 + 0.12 * faces.generate_noise(0.2))[..., None]
    return blend_colours(colour, mud, (faces.rng.uniform(1, 4) * field).clip(0, faces.rng.uniform(0.6, 1)))


def add_paint_strokes(faces: FaceGrid, colour: Array, probability: float) -> Array:
    """Sprayed lines, dots and rings like digits. A ring on a face must not be counted as another end."""
    rng = faces.rng
    if rng.random() >= probability:
        return colour
    paint, width = faces.sample_colours(PAINTS), rng.uniform(0.04, 0.12)
    opacity = (faces.sample_per_variant(0, 1) < rng.uniform(0.2, 0.9) ** 2) * faces.sample_per_variant(0.5, 1)
    for _ in range(rng.integers(1, 4)):
        x, y = faces.x - faces.sample_per_variant(-0.45, 0.45), faces.y - faces.sample_per_variant(-0.3, 0.3)
        ring_radius = faces.sample_per_variant(0, 0.8) ** 2 * 1.1
        from_stroke = abs(np.hypot(x * faces.sample_per_variant(0.8, 2.5), y) - ring_radius)
        colour = blend_colours(colour, paint, (1.5 - from_stroke / width).clip(0, 1) * opacity)
    return colour
