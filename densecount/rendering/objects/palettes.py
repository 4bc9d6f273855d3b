"""Samples the colours of objects. A palette is three RGB rows: primary, secondary and accent."""

import colorsys

import numpy as np
from numpy.random import Generator

from densecount.rendering.paint import Array, to_float32


def sample_object_colour(rng: Generator) -> Array:
    """A saturated, earthy, pastel or neutral colour."""
    selector, hue = rng.random(), rng.random() if rng.random() < 0.55 else rng.uniform(-0.03, 0.3) % 1
    if selector < 0.42:
        saturation, value = rng.uniform([0.55, 0.45], [0.95, 0.95])
    elif selector < 0.62:
        hue, saturation, value = rng.uniform([0.03, 0.2, 0.3], [0.13, 0.65, 0.9])
    elif selector < 0.73:
        saturation, value = rng.uniform([0.12, 0.4], [0.45, 0.95])
    else:
        saturation, value = rng.uniform(0, 0.12), rng.choice([0.14, 0.35, 0.6, 0.85, 0.93])
    return to_float32(colorsys.hsv_to_rgb(hue, saturation, value))


def are_colours_distinct(first: Array, second: Array) -> bool:
    """Whether the colours differ by more than lighting and the variation within a class can explain."""
    first_level, second_level = first.max() + 0.15, second.max() + 0.15
    chroma_distance = np.linalg.norm((first - first.mean()) / first_level - (second - second.mean()) / second_level)
    return bool(chroma_distance > 0.33 or abs(np.log(first_level / second_level)) > 0.9)


def sample_distinct_colour(rng: Generator, excluded: list[Array]) -> Array:
    """A colour that is distinct from each of `excluded`, which has at most four entries."""
    while True:
        colour = sample_object_colour(rng)
        if all(are_colours_distinct(colour, other) for other in excluded):
            return colour


def sample_palette(rng: Generator, primary: Array) -> Array:
    if rng.random() < 0.25:
        return to_float32([primary, primary * rng.uniform(0.4, 0.8), primary ** rng.uniform(0.3, 0.7)])
    accent = np.full(3, 0.92) if rng.random() < 0.4 else sample_object_colour(rng)
    return to_float32([primary, sample_object_colour(rng), accent])


def sample_skin_colour(rng: Generator) -> Array:
    return to_float32([0.88, 0.68, 0.57]) ** rng.uniform(0.8, 1.5) * rng.uniform(0.5, 1)
