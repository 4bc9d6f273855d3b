"""The darkness between packed rods, and the shadows that protruding ends cast."""

import cv2
import numpy as np
from numpy.random import Generator

from densecount.rendering.paint import Array, apply_gain, sample_log_uniform, to_float32
from densecount.rendering.rods import Rod, View

CAST_SHADOW_PROBABILITY = 0.35
SHADOW_DISTANCES = (0.3, 0.6, 1, 1.5, 2.1)  # in radii, towards the sun


def apply_shadows(rng: Generator, image: Array, depths: Array, rods: list[Rod], view: View, radius: float) -> Array:
    """`depths` is infinite where the background shows."""
    coverage, front_depths = _compute_front_surface(rods, view, radius)
    # Little light gets in between packed ends, and less the deeper it has to go.
    recess = ((depths - front_depths) / radius).clip(0, 100)
    darkness = rng.uniform(0.8, 0.98) * (1 - np.exp(-recess / sample_log_uniform(rng, 2.5, 14)))
    light = 1 - darkness * (coverage * rng.uniform(1.6, 2.6) - 0.3).clip(0, 1)
    if rng.random() < CAST_SHADOW_PROBABILITY:
        sun, slope = np.exp(1j * rng.normal(-np.pi / 2, 1)), sample_log_uniform(rng, 0.8, 4)
        depths, is_shadowed = np.minimum(depths, 1e6), np.zeros(depths.shape, bool)
        for distance in SHADOW_DISTANCES:
            offset = sun * distance * radius
            shift = to_float32([[1, 0, -round(offset.real)], [0, 1, -round(offset.imag)]])
            occluders = cv2.warpAffine(depths, shift, view.size, None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE)
            is_shadowed |= depths - occluders > (0.3 + slope * distance) * radius
        shadow = cv2.GaussianBlur(to_float32(is_shadowed), (0, 0), radius * rng.uniform(0.04, 0.25))
        light *= 1 - rng.uniform(0.25, 0.6) * shadow * (3 * coverage).clip(0, 1)
    return apply_gain(image, cv2.GaussianBlur(light, (3, 3), 0.6))


def _compute_front_surface(rods: list[Rod], view: View, radius: float) -> tuple[Array, Array]:
    """The fraction of each pixel's surroundings that end faces cover, and their mean depth in pixels."""
    cell_size = max(radius / 4, 1)
    cells = np.zeros((int(view.size[1] / cell_size) + 1, int(view.size[0] / cell_size) + 1, 2), np.float32)
    for rod in rods:
        if rod.has_visible_end:
            centre, end_radius = rod.project_end(view)
            position = int(centre.real / cell_size), int(centre.imag / cell_size)
            cv2.circle(cells, position, round(end_radius / cell_size), (1, rod.depth * view.focal_length), -1)
    coverage, depth_sums = cv2.split(cv2.resize(cv2.GaussianBlur(cells, (0, 0), 6), view.size))
    return coverage, depth_sums / np.maximum(coverage, 1e-6)
