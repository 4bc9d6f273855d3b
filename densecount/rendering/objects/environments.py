"""The unlabelled content of a scene: backgrounds as uint8 RGB, and foreground occluders."""

import cv2
import numpy as np
from numpy.random import Generator

from densecount.rendering import backgrounds, paint
from densecount.rendering.objects import strokes
from densecount.rendering.objects.palettes import sample_object_colour
from densecount.rendering.paint import Array, generate_noise, sample_colour, sample_log_uniform, to_float32


def sample_environment_colour(rng: Generator, environment: str, object_colour: Array) -> Array:
    """The dominant colour of the background, which is sometimes close to `object_colour`."""
    if rng.random() < 0.16:
        return object_colour * rng.uniform(0.55, 0.9)
    if environment in ("grass", "foliage"):
        return to_float32(np.array([rng.uniform(0.45, 1.1), 1, rng.uniform(0.25, 0.6)]) * rng.uniform(0.3, 0.62))
    if environment in ("water", "sky"):
        brightness = rng.uniform(0.25, 0.7) if environment == "water" else rng.uniform(0.7, 0.95)
        return to_float32(np.array([0.4, rng.uniform(0.65, 1), 1]) ** rng.uniform(0.1, 1.1) * brightness)
    if environment == "gravel" or rng.random() < 0.5:
        return to_float32(np.array([1, 0.85, 0.65]) ** rng.uniform(-0.2, 1.5) * rng.uniform(0.2, 0.95))
    return sample_colour(rng)


def render_environment(rng: Generator, environment: str, side: int, colour: Array, object_colour: Array) -> Array:
    if environment in ("grass", "foliage", "gravel"):
        pixels = _render_ground(rng, environment, side, colour, object_colour)
    elif environment in ("water", "sky"):
        pixels = _render_streaks(rng, side, colour, 6 if environment == "water" else 2, environment == "sky")
    elif environment == "table":
        pixels = _render_table(rng, side, colour)
    elif environment == "room":
        pixels = _render_room(rng, side, colour, object_colour)
    else:
        pixels = _render_generic(rng, side, colour, object_colour)
    if rng.random() < 0.22:  # a second surface, as beyond a horizon or the edge of a table
        other = _render_room(rng, side, sample_colour(rng), object_colour)
        boundary = rng.uniform(0.1, 0.4) * side + rng.normal(0, 0.12) * (np.arange(side) - side / 2)
        cv2.copyTo(other, (np.arange(side)[:, None] < boundary).view(np.uint8), pixels)
    if rng.random() < 0.3:
        pixels = cv2.GaussianBlur(pixels, (0, 0), sample_log_uniform(rng, 0.6, 3))
    return pixels


def render_microscope_background(rng: Generator, side: int, colour: Array) -> Array:
    """Uneven stain with debris, and sometimes the fibres of a tissue."""
    pixels, layer = _render_fractal(rng, side, colour, sample_log_uniform(rng, 0.02, 0.22)), strokes.create_layer(side)
    if rng.random() < 0.35:
        strokes.draw_curves(rng, layer, colour**1.3, 300, 50, int(rng.integers(1, 4)), rng.uniform(0.2, 2))
    strokes.draw_dead_leaves(rng, layer, colour[None], int(rng.integers(1, 120)), 4)
    return cv2.GaussianBlur(strokes.composite_layer(pixels, layer // 2, 0), (0, 0), 1)


def render_occluders(rng: Generator, environment: str, side: int, colour: Array) -> Array | None:
    """An RGBA layer of leaves, grass, wires or poles, or None."""
    layer, selector, area_ratio = strokes.create_layer(side), rng.random(), (side / 320) ** 2
    if environment == "foliage" and selector < 0.85:
        half_length = sample_log_uniform(rng, 8, 26)
        count = int(rng.uniform(0.05, 0.45) * side**2 / half_length**2) + 1
        strokes.draw_curves(rng, layer, to_float32([0.3, 0.24, 0.17]), int(rng.integers(1, 7)), 160, 2, 2)
        strokes.draw_leaves(rng, layer, colour * 1.1, count, half_length)
    elif environment == "grass" and selector < 0.6:
        count = int(sample_log_uniform(rng, 30, 400) * area_ratio) + 1
        strokes.draw_curves(rng, layer, colour * 1.15, count, sample_log_uniform(rng, 10, 50), 1, rng.uniform(0.2, 1))
    elif selector < 0.12 and environment not in ("microscope", "sky"):
        count, width = rng.integers(1, 7, 2).tolist()
        strokes.draw_curves(rng, layer, sample_colour(rng), count, side, width, rng.choice([0.05, 2]))
    else:
        return None
    return cv2.GaussianBlur(layer, (0, 0), rng.uniform(0.5, 0.9))


def _render_fractal(rng: Generator, side: int, colour: Array, amplitude: float) -> Array:
    """`colour` modulated by noise with a power-law spectrum."""
    field: Array = np.zeros((2, 2), np.float32)
    persistence = rng.uniform(0.6, 1.05)
    for octave, divisor in enumerate((96, 40, 16, 6, 2)):
        size = side // divisor + 2
        field = to_float32(cv2.resize(field, (size, size), interpolation=cv2.INTER_CUBIC))
        field += rng.standard_normal((size, size), np.float32) * persistence**octave
    return _tint_field(cv2.resize(field, (side, side)) * (0.6 * amplitude), colour)


def _tint_field(field: Array, colour: Array) -> Array:
    """`colour` with a gain of 1 + `field`."""
    return cv2.merge([cv2.convertScaleAbs(np.maximum(1 + field, 0), alpha=255 * float(value)) for value in colour])


def _render_streaks(rng: Generator, side: int, colour: Array, elongation: float, is_smooth: bool) -> Array:
    """Horizontally stretched noise: ripples, clouds or wood grain."""
    size = (int(side / elongation) + 1, side)
    field = paint.generate_rough_noise(rng, size, sample_log_uniform(rng, *((40, 150) if is_smooth else (3, 14))))
    field = cv2.resize(field + 0.5 * generate_noise(rng, size, 60), (side, side), interpolation=cv2.INTER_CUBIC)
    pixels = _tint_field(field * sample_log_uniform(rng, 0.03, 0.1 if is_smooth else 0.22), colour)
    glints = cv2.convertScaleAbs(np.maximum(field - rng.uniform(0.5, 3), 0), alpha=45)
    return cv2.add(pixels, cv2.cvtColor(glints, cv2.COLOR_GRAY2RGB))


def _render_ground(rng: Generator, environment: str, side: int, colour: Array, object_colour: Array) -> Array:
    pixels = _render_fractal(rng, side, colour * (0.45 if environment == "foliage" else 0.85), rng.uniform(0.08, 0.35))
    if environment == "foliage" and rng.random() < 0.4:
        pixels[paint.generate_rough_noise(rng, (side, side), 60) > 0.6] = (205, 222, 240)
    length, angle_spread = sample_log_uniform(rng, 5, 45), sample_log_uniform(rng, 0.2, 2)
    for gain in (0.75, 1.05):
        layer = strokes.create_layer(side)
        if environment == "grass":
            count = int(min(0.25 / length, 0.018) * side**2)
            strokes.draw_curves(rng, layer, colour * gain, count, length, 1 + (length > 30), angle_spread)
        elif environment == "foliage":
            half_length = 5 + length / 2.5
            strokes.draw_curves(rng, layer, to_float32([0.3, 0.24, 0.17]), 8, 200, int(rng.integers(1, 6)), 2)
            strokes.draw_leaves(rng, layer, colour * gain, int(min(1 / half_length**2, 0.006) * side**2), half_length)
        else:
            strokes.draw_dead_leaves(rng, layer, colour[None] * gain, int(side**2 / length**1.5 / 12) + 1, 7)
        if rng.random() < 0.3:  # fragments in the objects' colour, so that colour alone does not identify an object
            strokes.draw_dead_leaves(rng, layer, object_colour[None], int(rng.integers(5, 70)), 7)
        pixels = strokes.composite_layer(pixels, layer, 0.1 + length / 100)
    return cv2.multiply(pixels, _render_fractal(rng, side, np.full(3, 0.5), 0.2), scale=1 / 128)


def _render_table(rng: Generator, side: int, colour: Array) -> Array:
    """Wood, cloth or a plain surface, sometimes with a plate or a tray."""
    selector = rng.random()
    if selector < 0.35:
        pixels = _render_streaks(rng, side, colour, rng.uniform(8, 30), False)
        pixels[rng.integers(40) :: rng.integers(40, 300)] //= 2
        rotation = cv2.getRotationMatrix2D((side / 2, side / 2), rng.uniform(0, 180), 1)
        pixels = cv2.warpAffine(pixels, rotation, (side, side), borderMode=cv2.BORDER_REFLECT)
    elif selector < 0.47:
        pixels = backgrounds.render_weave(rng, (side, side))
    else:
        pixels = _render_fractal(rng, side, colour, sample_log_uniform(rng, 0.01, 0.15))
    if rng.random() < 0.3:
        angles = np.linspace(0, 2 * np.pi, 64) if rng.random() < 0.6 else np.pi / 2 * (np.arange(5) + 0.5)
        outline = np.column_stack([np.cos(angles), np.sin(angles)]) * side * rng.uniform(0.4, 0.65, 2)
        centre, plate_colour = rng.normal(0.5, 0.08, 2) * side, sample_object_colour(rng)
        for scale, gain in ((1.02, 0.4), (1, 1), (0.9, 0.8), (0.86, 0.93)):
            paint.fill_polygon(pixels, centre + scale * outline, plate_colour * gain)
    return pixels


def _render_room(rng: Generator, side: int, colour: Array, object_colour: Array) -> Array:
    """Overlapping axis-aligned surfaces at many scales, with edges and signs."""
    pixels = _render_fractal(rng, side, colour, 0.08)
    for extent in np.sort(side * rng.random(rng.integers(6, 60)) ** 2)[::-1]:
        corner = rng.uniform(-0.2, 1, 2) * side
        width, height = rng.permutation([extent + 3, extent * rng.random() ** 2 + 1])
        outline = corner + np.array([[0, 0], [width, 0], [width, height], [0, height]])
        outline[1:3, 1] += rng.normal(0, 0.08) * width
        fill = (colour, colour, sample_colour(rng), object_colour)[rng.integers(4)] * rng.uniform(0.3, 1.3)
        paint.fill_polygon(pixels, outline, fill)
        paint.draw_polyline(pixels, outline[1:], fill * 0.5, 1)
        if rng.random() < 0.1:
            paint.draw_random_text(rng, pixels, corner, rng.uniform(6, 24), 7, sample_colour(rng))
    return cv2.multiply(pixels, _render_fractal(rng, side, np.full(3, 0.5), 0.15), scale=1 / 128)


def _render_generic(rng: Generator, side: int, colour: Array, object_colour: Array) -> Array:
    if rng.random() < 0.4:
        renderers = (backgrounds.render_wall, backgrounds.render_text_page, backgrounds.render_weave)
        return renderers[rng.integers(len(renderers))](rng, (side, side))
    layer, colours = strokes.create_layer(side), np.array([colour, colour, sample_colour(rng), object_colour])
    strokes.draw_dead_leaves(rng, layer, colours[: rng.integers(2, 5)], side**2 // 90, side / 3)
    pixels = strokes.composite_layer(_render_fractal(rng, side, colour, 0.2), layer, 0.3)
    return cv2.multiply(pixels, _render_fractal(rng, side, np.full(3, 0.5), 0.2), scale=1 / 128)
