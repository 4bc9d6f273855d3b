"""Rasterises a template into unlit textures: palette weights and surface normals."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from densecount.rendering import paint
from densecount.rendering.objects.templates import Profile, Template
from densecount.rendering.paint import Array, generate_noise, to_float32

SPRITE_SIZE = 42  # square root of the area of a template's bounding box, in texels
_MARGIN = 3
_SOLID_PROFILES = ("dome", "bevel", "cylinder")


@dataclass(frozen=True)
class Surface:
    """Amplitudes of the procedural textures of one class."""

    grain: float
    grain_size: float
    bump: float
    mottling: float  # blotches of the secondary colour
    bevel_width: float


@dataclass(frozen=True, eq=False)
class Sprite:
    weights: Array  # three palette weights premultiplied by alpha, and alpha
    normals: Array  # unit normal, and the fraction of ambient light that is not occluded

    @cached_property
    def extent(self) -> Array:
        """The width and height of the object, in units of `SPRITE_SIZE`."""
        return (np.array(self.weights.shape[1::-1]) - 2 * _MARGIN) / SPRITE_SIZE

    @cached_property
    def half_resolution(self) -> "Sprite":
        """The next mipmap level."""
        size = (self.weights.shape[1] // 2, self.weights.shape[0] // 2)
        return Sprite(*(cv2.resize(map_, size, interpolation=cv2.INTER_AREA) for map_ in (self.weights, self.normals)))


def measure_extent(template: Template) -> Array:
    """The width and height of the solid parts, in template units."""
    points = np.concatenate([part.outline for part in template.parts if part.profile in _SOLID_PROFILES])
    return np.array([np.ptp(points.real), np.ptp(points.imag)])


def render_sprite(rng: Generator, template: Template, surface: Surface, text_seed: int) -> Sprite:
    """One random pose of `template`. Sprites with equal `text_seed` have the same text."""
    outlines, size = _sample_pose(rng, template)
    weights = np.full((size[1], size[0], 3), np.multiply(template.parts[0].weights, 255), np.uint8)
    alpha, height = np.zeros(size[::-1], np.uint8), np.zeros(size[::-1], np.float32)
    for index, (part, outline) in enumerate(zip(template.parts, outlines, strict=True)):
        if part.profile == "text":
            width, text_height = np.ptp(outline, axis=0).clip(3)
            text_rng, count = np.random.default_rng([text_seed, index]), int(1.2 * width / text_height) + 1
            paint.draw_random_text(text_rng, weights, outline[3], text_height, count, to_float32(part.weights))
            continue
        paint.fill_polygon(weights, outline, to_float32(part.weights))
        if part.profile == "decal":
            continue
        mask = np.zeros_like(alpha)
        paint.fill_polygon(mask, outline, np.ones(1))
        if part.profile == "hole":
            alpha, height = cv2.subtract(alpha, mask), height * (mask < 128)
        elif part.profile == "cavity":
            height -= np.minimum(_compute_height(mask, "dome", 0), 4)
        else:
            alpha = cv2.max(alpha, mask)
            cv2.copyTo(height / 2 + _compute_height(mask, part.profile, surface.bevel_width), mask // 128, height)

    grain, blotches = generate_noise(rng, size, surface.grain_size), generate_noise(rng, size, 18)
    primary, secondary, accent = cv2.split(to_float32(weights) / 255)
    transferred = primary * (surface.mottling * (blotches - 0.2)).clip(0, 1)
    coverage = to_float32(alpha) / 255
    gain = coverage * (1 + surface.grain * (grain + 0.6 * blotches)).clip(0.2)
    channels = [(primary - transferred) * gain, (secondary + transferred) * gain, accent * gain, coverage]
    return Sprite(cv2.merge(channels), _compute_normals(height + surface.bump * (grain + blotches)))


def _sample_pose(rng: Generator, template: Template) -> tuple[list[Array], tuple[int, int]]:
    """The deformed outlines as (x, y) rows in texels, and the size of a texture that contains the solid ones."""
    extent = measure_extent(template)
    radius, stretch = extent.max() / 2, rng.normal(0, template.deformation)
    shear, taper, bend = rng.normal(0, template.deformation, (3, 2)) @ (1, 1j) * (0.5, 0.4, 0.6)
    decal_offset = complex(*rng.normal(0, template.decal_spread, 2) * (1, 0.2 if template.is_upright else 1))
    joint_angles: dict[tuple[complex, int], float] = {}
    outlines = []
    for index, part in enumerate(template.parts):
        points = part.outline if part.profile in _SOLID_PROFILES else part.outline + decal_offset
        if part.pose_spread:
            # On upright objects, parts with a common pivot form one rigid limb.
            joint = (part.pivot, 0 if template.is_upright else index)
            angle = joint_angles.setdefault(joint, rng.normal(0, part.pose_spread))
            points = part.pivot + (points - part.pivot) * np.exp(1j * angle)
        warp = (shear + stretch) * points.conj() + (taper * points.conj() ** 2 + bend * abs(points) ** 2) / radius
        outlines.append((points + warp).view(float).reshape(-1, 2) * SPRITE_SIZE / np.sqrt(extent.prod()))
    pairs = zip(template.parts, outlines, strict=True)
    solid = np.concatenate([outline for part, outline in pairs if part.profile in _SOLID_PROFILES])
    low, high = solid.min(axis=0), solid.max(axis=0)
    half_size = np.ceil((high - low) / 2 + _MARGIN).astype(int)
    offset = half_size - (low + high) / 2
    return [outline + offset for outline in outlines], (2 * int(half_size[0]), 2 * int(half_size[1]))


def _compute_height(mask: Array, profile: Profile, bevel_width: float) -> Array:
    """A height map whose cross-section at the contour of `mask` is a circular arc."""
    inside = mask // 128
    if profile == "cylinder":
        from_left = inside.cumsum(axis=1, dtype=np.float32)
        return np.sqrt(from_left * (from_left[:, -1:] - from_left))
    distance = cv2.distanceTransform(inside, cv2.DIST_L2, 5)
    if profile == "bevel":
        distance = np.minimum(distance, bevel_width)
    return np.sqrt(distance * (2 * distance.max() - distance))


def _compute_normals(height: Array) -> Array:
    height = cv2.GaussianBlur(height, (5, 5), 0.9)
    x, y = (cv2.Sobel(height, cv2.CV_32F, dx, 1 - dx, scale=-1 / 8) for dx in (1, 0))
    z = 1 / np.sqrt(1 + x * x + y * y)
    exposure = (1 + 0.2 * (height - cv2.blur(height, (9, 9)))).clip(0.5, 1) * (0.55 + 0.45 * z)
    return cv2.merge([x * z, y * z, z, exposure])
