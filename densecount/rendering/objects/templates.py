"""The geometry of an object as a list of parts. A point is a complex number x + iy, with y pointing down."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from densecount.rendering.paint import Array, sample_log_uniform

# A part's colour is a weighted sum of three palette colours, so instances with any palette share one sprite.
Weights = tuple[float, float, float]
PRIMARY: Weights = (1, 0, 0)
SHADED_PRIMARY: Weights = (0.6, 0, 0)
SECONDARY: Weights = (0, 1, 0)
ACCENT: Weights = (0, 0, 1)
DARK: Weights = (0.08, 0.04, 0.04)

# "decal" and "text" change only the colour. "cavity" is a recess, and "hole" is transparent.
Profile = Literal["dome", "bevel", "cylinder", "decal", "text", "cavity", "hole"]
_ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)


@dataclass(frozen=True, eq=False)
class Part:
    outline: Array
    weights: Weights = PRIMARY
    profile: Profile = "dome"
    pivot: complex = 0
    pose_spread: float = 0  # standard deviation of the rotation about `pivot`, in radians


@dataclass(frozen=True, eq=False)
class Template:
    parts: list[Part]  # in drawing order
    is_upright: bool = False
    deformation: float = 0.01  # amplitude of the nonlinear warp of each variant
    decal_spread: float = 0  # standard deviation of the decals' offset, which simulates out-of-plane rotation


def build_ellipse(centre: complex, half_width: float, half_height: float, exponent: float = 2) -> Array:
    """A superellipse, which approaches a rectangle as `exponent` grows."""
    x, y = (np.sign(values) * abs(values) ** (2 / exponent) for values in (np.cos(_ANGLES), np.sin(_ANGLES)))
    return centre + half_width * x + 1j * half_height * y


def build_rectangle(centre: complex, half_width: float, half_height: float) -> Array:
    return centre + half_width * np.array([-1, 1, 1, -1]) + 1j * half_height * np.array([-1, -1, 1, 1])


def build_limb(
    start: complex, end: complex, radius: float, weights: Weights, pose_spread: float = 0, exponent: float = 3
) -> Part:
    """An elongated part that rotates about `start`."""
    length = abs(end - start)
    outline = build_ellipse(length / 2, length / 2 + radius / 2, radius, exponent)
    return Part(start + outline * (end - start) / length, weights, "dome", start, pose_spread)


def build_revolution_outline(y: Array, radii: Array) -> Array:
    """The silhouette of a solid of revolution about the y axis."""
    return np.concatenate([radii + 1j * y, (-radii + 1j * y)[::-1]])


def sample_blob(rng: Generator, half_width: float, half_height: float, irregularity: float) -> Array:
    orders = np.arange(2, 7)[:, None]
    harmonics = rng.normal(0, irregularity, (5, 1)) * 2 / orders * np.cos(orders * _ANGLES + rng.uniform(0, 7, (5, 1)))
    return build_ellipse(0, half_width, half_height) * np.exp(harmonics.sum(axis=0))


def sample_weights(rng: Generator) -> Weights:
    return (PRIMARY, SHADED_PRIMARY, SECONDARY, SECONDARY, ACCENT, ACCENT, DARK)[rng.integers(7)]


def sample_print(rng: Generator, centre: complex, half_width: float, half_height: float) -> list[Part]:
    """Bands, logos and lines of text within a rectangle."""
    parts = []
    for _ in range(rng.integers(1, 5)):
        position = centre + complex(rng.normal(0, 0.2) * half_width, rng.uniform(-0.7, 0.7) * half_height)
        width, height = rng.uniform(0.3, 0.8) * half_width, rng.uniform(0.08, 0.4) * half_height
        outline = (
            build_rectangle(complex(centre.real, position.imag), half_width, height),
            build_rectangle(position, width, height),
            build_ellipse(position, width, min(width, half_height / 2)),
            position + sample_blob(rng, width, height, 0.25),
        )[rng.integers(4)]
        parts.append(Part(outline, sample_weights(rng), "decal"))
    for _ in range(rng.integers(4)):
        position = centre + 1j * rng.uniform(-0.7, 0.7) * half_height
        outline = build_rectangle(position, 0.8 * half_width, min(half_width, half_height) * rng.uniform(0.12, 0.35))
        parts.append(Part(outline, sample_weights(rng), "text"))
    return parts


def sample_markings(rng: Generator, half_width: float, half_height: float) -> list[Part]:
    """Stripes, spots or no markings."""
    weights, selector = sample_weights(rng), rng.random()
    if selector < 0.17:
        count = rng.integers(2, 6)
        offsets = np.linspace(-0.65, 0.65, count) * half_width
        return [Part(build_ellipse(x, 0.35 * half_width / count, half_height), weights, "decal") for x in offsets]
    if selector < 0.34:
        radius = sample_log_uniform(rng, 0.06, 0.3) * min(half_width, half_height)
        centres = rng.uniform(-0.7, 0.7, (rng.integers(2, 12), 2)) * (half_width, half_height)
        return [Part(build_ellipse(complex(x, y), radius, radius), weights, "decal") for x, y in centres]
    return []
