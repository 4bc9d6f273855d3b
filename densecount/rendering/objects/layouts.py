"""Positions objects on a plane that is seen in perspective. Positions are pixels from the image centre."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from densecount.rendering.objects.classes import ObjectClass
from densecount.rendering.packing import pack_circles
from densecount.rendering.paint import Array, build_rotation_matrix, generate_noise, sample_log_uniform

OBJECT_SIZE = 32


@dataclass(frozen=True, eq=False)
class Layout:
    """One row per object, in drawing order."""

    centres: Array
    matrices: Array  # 2 x 2 transforms from object coordinates, in which the box has an area of 1, to pixels
    gains: Array  # brightness, which is lower deep in a pile
    run_indices: Array  # equal for adjacent copies of one product
    cell_extent: Array | None = None  # the extent that each object is resized to, if any
    boards: list[Array] = field(default_factory=list)  # quadrilaterals of shelf edges


def sample_layout(rng: Generator, name: str, object_class: ObjectClass, side: int) -> Layout:
    if name in ("grid", "wall", "shelf", "stack"):
        return _sample_regular_layout(rng, name, object_class, side)
    return _sample_irregular_layout(rng, name, object_class, side)


def _sample_scale_gradient(rng: Generator, side: int, probability: float, direction: float) -> Array:
    """The scale at position p is 1 + gradient @ p. Its ratio between opposite image edges is at most 3."""
    strength = rng.uniform(0.15, 1) if rng.random() < probability else 0.05
    return strength / side * np.array([np.cos(direction), np.sin(direction)])


def _build_rotations(angles: Array) -> Array:
    return np.array([build_rotation_matrix(angle) for angle in angles]).reshape(-1, 2, 2)


def _sample_region_mask(rng: Generator, centres: Array, side: int, full_probability: float) -> Array:
    """Selects all of `centres`, or those in random clusters, in one ellipse, or below a horizon."""
    selector = rng.random()
    if rng.random() < full_probability:
        return np.ones(len(centres), bool)
    if selector < 0.45:
        columns, rows = ((centres / side + 0.5) * 32).astype(int).clip(0, 31).T
        scores = generate_noise(rng, (32, 32), rng.uniform(7, 25))[rows, columns]
    elif selector < 0.8:
        scores = -np.linalg.norm((centres / side - rng.normal(0, 0.1, 2)) * rng.uniform(0.7, 1.3, 2), axis=1)
    else:
        scores = centres @ (rng.normal(0, 0.3), 1)
    return scores.argsort().argsort() >= min(rng.uniform(0.2, 0.7) * len(scores), len(scores) - 6)


def _sample_poisson_disc(rng: Generator, side: int, spacing: Array, gradient: Array, density: float) -> Array:
    """Centres whose distance is at least the local scale, in units of the x and y of `spacing`."""
    count = int(density * (side + 20) ** 2 / spacing.prod()) + 6
    candidates = rng.uniform(-side / 2 - 10, side / 2 + 10, (2 * count, 2))
    scales = (1 + candidates @ gradient).clip(0.45)
    candidates = candidates[rng.random(2 * count) < 0.5 / scales**2] if count > 12 else candidates[:count]
    points, scales = (candidates / spacing) @ (1, 1j), (1 + candidates @ gradient).clip(0.45)
    is_available, indices = np.ones(len(points), bool), []
    while is_available.any():
        indices.append(index := is_available.argmax())
        is_available &= abs(points - points[index]) > scales[index]
    return candidates[indices]


def _sample_irregular_layout(rng: Generator, name: str, object_class: ObjectClass, side: int) -> Layout:
    extent, is_upright = object_class.extent, object_class.is_upright and name != "pile"
    gradient = _sample_scale_gradient(rng, side, 0.75 if is_upright else 0.4, rng.normal(np.pi / 2, 0.25))
    angle = rng.normal(0, 0.04) if is_upright else rng.uniform(0, 7)
    angle_spread = rng.uniform(0.01, 0.1) if is_upright else rng.choice([0.25, 3, 3, 3])
    # Rotation enlarges the box of an elongated object, and occlusion reduces it.
    box_area = 1 if is_upright else 1 + 0.3 * (extent.max() - extent.min()) ** 2
    size = OBJECT_SIZE * rng.lognormal(0, 0.1) / np.sqrt(box_area) * {"pile": 1.17, "crowd": 1.15}.get(name, 1.04)
    foreshortening = 1 if is_upright or rng.random() < 0.65 else rng.uniform(0.6, 1)
    elongation = 1 if name == "pile" else extent.max() ** 0.45
    spacing = size * (extent if is_upright else np.array([1, foreshortening]) * elongation)
    if name == "scatter":
        spacing, density = spacing * rng.uniform(0.8, 1.35), sample_log_uniform(rng, 0.12, 1.8)
    elif name == "crowd":
        spacing, density = spacing * rng.uniform([0.7, 0.45], [1.1, 0.8]), sample_log_uniform(rng, 0.7, 5)
    else:
        spacing, density = spacing * rng.uniform(0.8, 0.98), sample_log_uniform(rng, 3, 25)
    layers = [_sample_poisson_disc(rng, side, spacing, gradient, density)]
    if name == "pile":
        layers.append(_sample_poisson_disc(rng, side, spacing, gradient, sample_log_uniform(rng, 0.4, 5)))
    if is_upright or name == "crowd" or foreshortening < 1:
        layers = [layer[layer[:, 1].argsort()] for layer in layers]
    centres = np.concatenate(layers)
    gains = np.ones(len(centres))
    if name == "pile":
        gains[: len(layers[0])] = rng.uniform(0.6, 0.95)
    is_selected = _sample_region_mask(rng, centres, side, 0.5)
    centres, gains = centres[is_selected], gains[is_selected]

    count, is_rigid = len(centres), object_class.category in ("pill", "container", "package", "vehicle")
    size_spread = rng.uniform(0.01, 0.05 if is_rigid else 0.24 if object_class.category == "cell" else 0.17)
    scales = size * (1 + centres @ gradient).clip(0.45) * np.exp(size_spread * rng.normal(size=count).clip(-2, 2))
    axis_scales = np.ones((count, 1, 2))
    if object_class.category in ("standing_animal", "flying_animal", "person") or name == "pile":
        axis_scales[:, 0, 0] -= rng.uniform(0, 0.5) * rng.random(count) ** 2  # out-of-plane rotation
    if is_upright and object_class.category in ("standing_animal", "flying_animal", "person", "vehicle"):
        axis_scales[:, 0, 0] *= np.where(rng.random(count) < rng.uniform(0, 0.6), -1, 1)
    rotations = _build_rotations(rng.normal(angle, angle_spread, count))
    matrices = np.diag([1, foreshortening]) @ (rotations * axis_scales) * scales[:, None, None]
    return Layout(centres, matrices, gains, np.arange(count))


def _sample_regular_layout(rng: Generator, name: str, object_class: ObjectClass, side: int) -> Layout:
    size, extent = OBJECT_SIZE * rng.lognormal(0, 0.1), object_class.extent
    direction = rng.normal(rng.choice([0, np.pi] if name == "shelf" else [0, np.pi / 2, np.pi]), 0.25)
    gradient = 0.8 * _sample_scale_gradient(rng, side, 0.55, direction)
    is_aligned = object_class.is_upright or name != "grid" or rng.random() < 0.5
    view = build_rotation_matrix(rng.normal(0, 0.05) if is_aligned else rng.uniform(0, 7))
    if name != "shelf" and rng.random() < 0.3:
        view = np.array([[1.1, rng.normal(0, 0.25)], [0, rng.uniform(0.6, 1)]]) @ view
    if not is_aligned:
        size /= np.sqrt(1 + 0.3 * (extent.max() - extent.min()) ** 2)

    def project_points(points: Array) -> tuple[Array, Array]:
        points = points @ view.T
        scales = 1 / (1 - points @ gradient).clip(0.3)
        return points * scales[:, None], scales

    boards = []
    if name == "stack":
        circles = pack_circles(
            rng, side * rng.uniform(0.35, 0.75, 2), size / 2, rng.uniform(0, 0.3), rng.random() < 0.35
        )
        points, sizes, rows = circles[:, :2], 2.06 * circles[:, 2] / extent.max() ** 0.5, np.zeros(len(circles), int)
    else:
        points, rows, pitch = _sample_lattice(rng, name, size * extent, side)
        sizes = np.full(len(points), size)
        if name == "shelf":
            corners = np.array([[-0.2 * side, 0], [0.2 * side, 0], [0.2 * side, 1], [-0.2 * side, 1]])
            corners[:, 1] *= min(pitch[1] - size * extent[1], size * rng.uniform(0.12, 0.35))
            floors = np.unique(points[:, 1]) + 0.48 * size * extent[1]
            # Short segments are projected and then extrapolated, because the projection is clipped near the camera.
            segments = [project_points(corners + np.array([0, y]))[0] for y in floors]
            boards = [segment + 2 * (segment - segment[[1, 0, 3, 2]]) for segment in segments]
    centres, scales = project_points(points)
    run_indices = np.cumsum((rng.random(len(rows)) < rng.uniform(0.15, 0.9)) | (np.diff(rows, prepend=0) != 0))
    is_selected = (abs(centres) < side / 2 + 15).all(axis=1) & (scales > 0.5) & (scales < 1.8)
    is_selected &= rng.random(len(rows)) >= (0 if name in ("wall", "stack") else rng.choice([0, 0, 0.08, 0.3]))
    if name in ("wall", "grid") and rng.random() < 0.4:
        is_selected &= (abs(points - rng.normal(0, 0.1 * side, 2)) < rng.uniform(0.27, 0.6, 2) * side).all(axis=1)
    centres, scales, sizes, run_indices = (array[is_selected] for array in (centres, scales, sizes, run_indices))

    # The Jacobian of the projection keeps adjacent objects in contact.
    jacobians = (scales[:, None, None] * np.eye(2) + (centres * scales[:, None])[:, :, None] * gradient) @ view
    is_round = (extent.max() < 1.12 or name == "stack") and not object_class.is_upright
    angle_spread = rng.choice([0.05, 3, 3]) if is_round else 0.004 if name == "wall" else rng.uniform(0, 0.05)
    matrices = jacobians @ _build_rotations(rng.normal(0, angle_spread, len(centres))) * sizes[:, None, None]
    order = centres[:, 1].argsort()
    cell_extent = None if name == "stack" else extent
    return Layout(centres[order], matrices[order], np.ones(len(order)), run_indices[order], cell_extent, boards)


def _sample_lattice(rng: Generator, name: str, object_size: Array, side: int) -> tuple[Array, Array, Array]:
    """Points in row-major order, their row indices, and the pitch in x and y."""
    if name == "wall":
        pitch = object_size + rng.choice([0, 1, 2, 4])
    elif name == "shelf":
        pitch = object_size * rng.uniform([0.95, 1.15], [1.15, 1.6])
    else:
        pitch = object_size * (rng.uniform(0.9, 1.15, 2) + rng.random(2) * rng.choice([0, 0.4, 1.2]))
    column_count, row_count = (1.1 * side / pitch).astype(int) + 1
    rows, columns = np.mgrid[-row_count : row_count + 1, -column_count : column_count + 1].reshape(2, -1)
    offsets = (np.zeros(2 * row_count + 1), np.arange(2 * row_count + 1) % 2 / 2, rng.random(2 * row_count + 1))
    points = (np.column_stack([columns + offsets[rng.integers(3)][rows + row_count], rows]) + rng.random(2)) * pitch
    jitter = {"wall": (0, 0), "shelf": (0.03, 0), "grid": (0.07, 0.07)}[name]
    return points + rng.normal(size=points.shape) * object_size * jitter * rng.random(), rows, pitch
