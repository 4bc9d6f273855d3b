"""A rod material: a set of end faces, and a texture for the shafts."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from densecount.rendering.paint import (
    Array,
    blend_colours,
    generate_rough_noise,
    sample_colour,
    sample_log_uniform,
    to_float32,
)

VARIANT_COUNT = 40  # different faces in one scene
FACE_EXTENT = 1.4  # from a face's centre to the edge of its texture, in radii
OUTLINE_ANGLES = np.linspace(-np.pi, np.pi, 65, dtype=np.float32)
TEXTURE_SIZE = (512, 48)  # along and across a shaft
TEXTURE_PIXELS_PER_RADIUS = 12


@dataclass(frozen=True, eq=False)
class Material:
    faces: Array  # variant x side x side x RGBA, not premultiplied
    outlines: Array  # variant x point x 2: where each face ends, in radii from its centre
    shaft_texture: Array  # across x along x RGB, starting at the cut end
    gloss: float
    radius_spread: float
    depth_spread: float  # how unevenly the ends stick out, in radii
    stacking_probability: float  # of a bundle in regular rows
    is_hollow: bool = False
    is_split: bool = False  # the faces leave part of the round cross-section empty
    slant: float = 0.1  # the most that a crooked cut shortens a face
    spacings: tuple[float, float] = (1.01, 1.01)  # the range of the distance between neighbours, in diameters
    min_visible_fraction: float = 0.35  # an end with less of it in view would be ambiguous, so its rod is left out
    compression_probability: float = 0.15  # of a view from the side, or an image that was resized to a square
    collar_length: float = 0  # the shaft has the colour of its face for about this many radii


class FaceGrid:
    """Coordinates and random fields for painting all variants at once. Lengths are in radii."""

    def __init__(self, rng: Generator, radius: float, has_random_colours: bool) -> None:
        self.rng, self.has_random_colours = rng, has_random_colours
        self.side = int(np.clip(2.2 * FACE_EXTENT * radius, 12, 128))
        self.pixel_size = 2 * FACE_EXTENT / self.side
        axis = to_float32((np.arange(self.side) + 0.5) * self.pixel_size - FACE_EXTENT)
        self.x, self.y = np.meshgrid(axis, axis)
        self.distance, self.angle = np.hypot(self.x, self.y), np.arctan2(self.y, self.x)

    def sample_per_variant(self, low: float, high: float) -> Array:
        return to_float32(self.rng.uniform(low, high, (VARIANT_COUNT, 1, 1)))

    def generate_noise(self, cell_size: float) -> Array:
        strip = generate_rough_noise(
            self.rng, (self.side, self.side * VARIANT_COUNT), max(cell_size / self.pixel_size, 1)
        )
        return strip.reshape(VARIANT_COUNT, self.side, self.side)

    def sample_colours(self, palette: Array) -> Array:
        """A colour for each variant, from a palette of which each scene favours a part."""
        if self.has_random_colours:
            palette = to_float32([sample_colour(self.rng) for _ in palette])
        colours = self.rng.choice(palette, VARIANT_COUNT, p=self.rng.dirichlet(np.full(len(palette), 0.4)))
        return to_float32(colours + self.rng.normal(0, 0.015, colours.shape))[:, None, None]

    def sample_outlines(self, amplitude: float) -> Array:
        """Outlines as a radius for each angle: circles with a few random dents."""
        waves = (
            np.cos(n * OUTLINE_ANGLES + self.sample_per_variant(0, 7)) * self.sample_per_variant(0, amplitude) * 2 / n
            for n in (2, 3, 4, 5, 7)
        )
        return sum(waves, np.ones((VARIANT_COUNT, 1, 1), np.float32))[:, 0]

    def compute_signed_distance(self, outline_radii: Array) -> Array:
        """How far each pixel lies inside its outline."""
        return to_float32([np.interp(self.angle, OUTLINE_ANGLES, row) for row in outline_radii]) - self.distance

    def compute_coverage(self, signed_distance: Array) -> Array:
        return (signed_distance / self.pixel_size + 0.5).clip(0, 1)

    def apply_outlines(self, colour: Array, outline_radii: Array, signed_distance: Array) -> tuple[Array, Array]:
        outlines = outline_radii[..., None] * np.column_stack([np.cos(OUTLINE_ANGLES), np.sin(OUTLINE_ANGLES)])
        return to_float32(
            np.concatenate([colour, self.compute_coverage(signed_distance)[..., None]], axis=-1)
        ), outlines


def create_shaft_texture(rng: Generator, colour: Array, stain: Array, roughness: float, rib_height: float) -> Array:
    """Mottled and perhaps ribbed, and stained most near the cut."""
    along, across = np.meshgrid(
        np.arange(TEXTURE_SIZE[0]) / TEXTURE_PIXELS_PER_RADIUS, np.linspace(-1, 1, TEXTURE_SIZE[1])
    )
    staining = rng.uniform(0, 2) * np.exp(-along / sample_log_uniform(rng, 0.7, 5)) + rng.uniform(-1, 0.3)
    staining += 0.4 * generate_rough_noise(rng, TEXTURE_SIZE, 14)
    seam = abs(across - rng.uniform(-0.7, 0.7))
    phase = 2 * np.pi * (along / rng.uniform(1, 2) + rng.uniform(0.1, 1.2) * seam)
    # A rib is a ridge with one lit flank, which shines only where it is worn.
    ribs = np.sin(phase) ** 3 if rng.random() < 0.4 else 2.5 * np.sin(phase) * (0.5 + 0.5 * np.cos(phase)) ** 4
    ribs *= 1 + rng.uniform(0, 0.7) * generate_rough_noise(rng, TEXTURE_SIZE, 16)
    relief = rib_height * np.where(seam < 0.1, 0.5, ribs) + roughness * generate_rough_noise(rng, TEXTURE_SIZE, 6)
    relief += rng.uniform(0, 1.5) * roughness * generate_rough_noise(rng, TEXTURE_SIZE, 20)
    return (
        blend_colours(colour, stain, 0.5 + rng.uniform(1, 3) * (staining - 0.5))
        * to_float32(1 + relief).clip(min=0.1)[..., None]
    )
