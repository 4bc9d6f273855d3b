"""Parallel rods in perspective: where they lie, and which ends can be seen.

Depth is the distance from the camera, with a bundle's front near 1. A point of the cross-section appears at
`vanishing_point + position / depth`. A ray leaves the camera's axis as it goes deeper, so of two rods the one nearer to
that axis always hides the other: drawing from the outside in is exact.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from densecount.core.boxes import Size
from densecount.rendering.materials import Material
from densecount.rendering.packing import pack_circles
from densecount.rendering.paint import SUBPIXEL_BITS, Array, sample_log_uniform, to_fixed_point

SHAFT_RADIUS = 0.93  # in radii of the end face, which cutting spreads
OFFSCREEN_DEPTH = 0.02  # the depth of an end that lies far outside the frame

_SAMPLE_POINTS = np.sqrt((np.arange(48) + 0.5) / 48) * np.exp(
    2.39996j * np.arange(48)
)  # spread evenly over a unit disc


@dataclass(frozen=True)
class View:
    size: Size
    vanishing_point: complex  # points of the image are x + iy
    focal_length: float
    length: float  # the depth at which the rods end


@dataclass(frozen=True)
class Rod:
    position: complex  # in the cross-section, from the camera's axis
    radius: float
    depth: float  # of the near end
    has_visible_end: bool = True

    def project_end(self, view: View) -> tuple[complex, float]:
        """The centre and the radius of the near end in the image."""
        return view.vanishing_point + self.position / self.depth, self.radius / self.depth


def sample_view(rng: Generator, size: Size, radius: float) -> View:
    obliqueness = 0.18 if rng.random() < 0.55 else 0.42
    x, y = rng.normal([0.5, 0.42], obliqueness) * size
    focal_length = max(max(size) * rng.uniform(0.7, 1.4), 25 * radius)
    return View(size, complex(x, y), focal_length, length=sample_log_uniform(rng, 2.5, 20))


def sample_bundles(rng: Generator, view: View, material: Material, radius: float) -> list[Rod]:
    """One bundle or several side by side, and a few strays, in drawing order."""
    frame_size = np.array(view.size, float)
    count = rng.choice([1, 2, 3], p=[0.75, 0.17, 0.08])
    spacing = float(np.interp(rng.random() ** 1.5, (0, 1), material.spacings))
    rods: list[Rod] = []
    for centre_fraction in (np.arange(count) + 0.5) / count:
        extent = rng.choice([0.17, 0.33, 0.42, 0.6], p=[0.07, 0.25, 0.4, 0.28]) * rng.uniform(0.85, 1.15, 2)
        half_size = np.maximum(frame_size * extent / [count, count**0.3], 2 * radius)
        is_stacked = rng.random() < material.stacking_probability
        circles = pack_circles(rng, half_size, radius * spacing, material.radius_spread, is_stacked)
        outliers = np.column_stack([rng.uniform(-1.3, 1.3, (3, 2)) * half_size, np.full(3, radius)])
        circles = np.vstack([circles, outliers[: rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])]])
        centre = complex(*(rng.normal([centre_fraction, 0.52], 0.05) * frame_size))
        slant = complex(*rng.normal(0, 0.27, 2)) / max(frame_size.max(), 2 * half_size.max())
        recesses = material.depth_spread * rng.standard_t(5, len(circles)).clip(-2.5, 5)
        existing_rods = np.array([[rod.position, rod.radius] for rod in rods]).reshape(-1, 2)
        for (x, y, rod_radius), recess in zip(circles.tolist(), recesses.tolist(), strict=True):
            position = centre + complex(x, y) - view.vanishing_point
            if not rods or (abs(existing_rods[:, 0] - position) > existing_rods[:, 1].real + rod_radius).all():
                depth = 1 + (complex(x, y) * slant).real + recess * radius / view.focal_length
                rods.append(Rod(position, rod_radius / spacing, max(depth, 0.6)))
    rods.sort(key=lambda rod: abs(rod.position))
    return _remove_occluded_rods(rods, view, material.min_visible_fraction)[::-1]


def sample_passing_rods(rng: Generator, view: View, radius: float) -> list[Rod]:
    """Layers of rods that start beside the camera, so that only their shafts show, in drawing order."""
    rods = []
    for side in (1j, 1, -1, -1j):
        if rng.random() < (0.75 if side == 1j else 0.35):
            outward = side * np.exp(1j * rng.normal(0, 0.25))
            distance = max(view.size) * rng.uniform(0.2, 0.5) + 3 * radius
            half_count = int(distance / radius * rng.uniform(0.25, 0.9))
            for step in range(-half_count, half_count + 1):
                position = outward * complex(distance + radius * rng.normal(0, 0.6), 2.05 * radius * step)
                rods.append(Rod(complex(position), radius, OFFSCREEN_DEPTH, has_visible_end=False))
    return sorted(rods, key=lambda rod: -abs(rod.position))


def draw_silhouette(canvas: Array, rod: Rod, view: View, value: int) -> None:
    """Fill the area that a rod covers, from its near end to its far one."""
    spread = np.arccos(min(SHAFT_RADIUS * rod.radius / max(abs(rod.position), 1e-6), 1))
    angles = np.angle(-rod.position) + np.linspace(spread, 2 * np.pi - spread, 12)
    arc = rod.position + SHAFT_RADIUS * rod.radius * np.exp(1j * angles)
    points = view.vanishing_point + np.append(arc / rod.depth, arc[[-1, 0]] / view.length)
    cv2.fillConvexPoly(canvas, to_fixed_point(points.view(float).reshape(-1, 2)), value, cv2.LINE_8, SUBPIXEL_BITS)


def _remove_occluded_rods(front_to_back: list[Rod], view: View, min_visible_fraction: float) -> list[Rod]:
    width, height = view.size
    covered = np.zeros((height, width), np.uint8)
    visible_rods = []
    for rod in front_to_back:
        centre, radius = rod.project_end(view)
        sample_points = centre + radius * _SAMPLE_POINTS
        sample_points = sample_points[
            (sample_points.real >= 0)
            & (sample_points.real < width)
            & (sample_points.imag >= 0)
            & (sample_points.imag < height)
        ]
        if (
            covered[sample_points.imag.astype(int), sample_points.real.astype(int)] == 0
        ).sum() >= min_visible_fraction * len(_SAMPLE_POINTS):
            visible_rods.append(rod)
            draw_silhouette(covered, rod, view, 1)
    return visible_rods
