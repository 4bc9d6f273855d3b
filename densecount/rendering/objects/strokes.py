"""Layers of many small shapes, for backgrounds and occluders. A layer is uint8 RGBA with premultiplied alpha."""

import cv2
import numpy as np
from numpy.random import Generator

from densecount.rendering import paint
from densecount.rendering.paint import Array, sample_log_uniform

_LEAF = np.array([-1, -0.6 + 0.75j, 1j, 0.55 + 0.65j, 1.1, 0.55 - 0.65j, -1j, -0.6 - 0.75j])
_SHADE_COUNT = 12


def create_layer(side: int) -> Array:
    return np.zeros((side, side, 4), np.uint8)


def _to_vertices(points: Array) -> Array:
    return paint.to_fixed_point(np.stack([points.real, points.imag], axis=-1))


def _sample_shades(rng: Generator, colour: Array, count: int) -> list[list[float]]:
    gains = rng.uniform(0.45, 1.45, (count, 1)) * rng.lognormal(0, 0.07, (count, 3))
    return (255 * np.column_stack([(colour * gains).clip(0, 1), np.ones(count)])).tolist()


def _sample_positions(rng: Generator, side: int, count: int) -> Array:
    return rng.uniform(-10, side + 10, (count, 1, 2)) @ (1, 1j)


def draw_curves(
    rng: Generator, layer: Array, colour: Array, count: int, length: float, width: int, angle_spread: float
) -> None:
    """Blades of grass, branches or wires, with directions distributed about the vertical."""
    progress = np.linspace(0, 1, 5)
    angles = rng.normal(-np.pi / 2, angle_spread, (count, 1)) + rng.normal(0, 0.35, (count, 1)) * progress
    offsets = length * rng.uniform(0.4, 1.5, (count, 1)) * (progress - 0.5) * np.exp(1j * angles)
    batches = np.array_split(_to_vertices(_sample_positions(rng, len(layer), count) + offsets), _SHADE_COUNT)
    line_type = cv2.LINE_AA if count < 200 else cv2.LINE_8
    for batch, shade in zip(batches, _sample_shades(rng, colour, _SHADE_COUNT), strict=True):
        cv2.polylines(layer, list(batch), False, shade, width, line_type, paint.SUBPIXEL_BITS)


def draw_leaves(rng: Generator, layer: Array, colour: Array, count: int, half_length: float) -> None:
    """Pointed leaves, each with one half in shade."""
    poses = half_length * rng.uniform(0.5, 1.4, (count, 1)) * np.exp(1j * rng.uniform(0, 7, (count, 1)))
    outlines = _LEAF.real + 1j * _LEAF.imag * rng.uniform(0.12, 0.55, (count, 1))
    leaves = _to_vertices(_sample_positions(rng, len(layer), count) + outlines * poses)
    for leaf, shade in zip(leaves, _sample_shades(rng, colour, count), strict=True):
        cv2.fillConvexPoly(layer, leaf, shade, cv2.LINE_8, paint.SUBPIXEL_BITS)
        darker = (0.78 * shade[0], 0.78 * shade[1], 0.78 * shade[2], 255)
        cv2.fillConvexPoly(layer, leaf[:5], darker, cv2.LINE_8, paint.SUBPIXEL_BITS)


def draw_dead_leaves(rng: Generator, layer: Array, colours: Array, count: int, max_radius: float) -> None:
    """Polygons with a power-law distribution of radii, which approximates the statistics of natural images."""
    radii = (sample_log_uniform(rng, 1.5, 4) / rng.uniform(1e-4, 1, (count, 1)) ** 0.7).clip(0, max_radius)
    angles = (np.arange(5) + rng.uniform(-0.45, 0.45, (count, 5))) * 2 * np.pi / 5
    outlines = np.cos(angles) + 1j * np.sin(angles) * rng.uniform(0.2, 1, (count, 1))
    poses = -np.sort(-radii, axis=0) * np.exp(1j * rng.uniform(0, 7, (count, 1)))
    polygons = _to_vertices(_sample_positions(rng, len(layer), count) + outlines * poses)
    shades = _sample_shades(rng, colours[rng.integers(len(colours), size=count)], count)
    for polygon, shade in zip(polygons, shades, strict=True):
        cv2.fillConvexPoly(layer, polygon, shade, cv2.LINE_8, paint.SUBPIXEL_BITS)


def composite_layer(pixels: Array, layer: Array, shadow_opacity: float) -> Array:
    """`layer` over uint8 `pixels`, with a soft shadow."""
    layer = cv2.GaussianBlur(layer, (3, 3), 0.6)
    alpha = cv2.extractChannel(layer, 3)
    shadow = cv2.convertScaleAbs(cv2.blur(np.roll(alpha, 2, axis=0), (7, 7)), alpha=shadow_opacity)
    transmission = cv2.cvtColor(255 - cv2.max(alpha, shadow), cv2.COLOR_GRAY2RGB)
    return cv2.add(cv2.multiply(pixels, transmission, scale=1 / 255), cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))
