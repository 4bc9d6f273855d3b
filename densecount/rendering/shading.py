"""Paints rods: shafts by casting a ray through each pixel, and end faces from their textures."""

import cv2
import numpy as np
from numpy.random import Generator

from densecount.core.boxes import Boxes
from densecount.rendering.materials import FACE_EXTENT, TEXTURE_PIXELS_PER_RADIUS, TEXTURE_SIZE, Material
from densecount.rendering.paint import Array, apply_gain, blend_colours, build_rotation_matrix, to_float32
from densecount.rendering.rods import SHAFT_RADIUS, Rod, View, draw_silhouette


def render_index_map(rods: list[Rod], view: View) -> Array:
    """For each pixel, the index of the rod seen there, or -1."""
    index_map = np.full(view.size[::-1], -1, np.int32)
    for index, rod in enumerate(rods):
        draw_silhouette(index_map, rod, view, index)
    return index_map


def paint_shafts(
    rng: Generator, image: Array, rods: list[Rod], index_map: Array, view: View, material: Material
) -> tuple[Array, Array]:
    """The image, and the depth of each pixel of a rod, in pixels."""

    def map_to_pixels(values: list[float] | Array) -> Array:
        return to_float32(values).take(index_map, mode="wrap")

    width, height = view.size
    x = to_float32(np.arange(width) + 0.5 - view.vanishing_point.real)
    y = to_float32(np.arange(height) + 0.5 - view.vanishing_point.imag)[:, None]
    from_axis = np.sqrt(x * x + y * y) + 1e-3
    ray_x, ray_y = x / from_axis, y / from_axis
    rod_x = map_to_pixels([rod.position.real / rod.radius for rod in rods])
    rod_y = map_to_pixels([rod.position.imag / rod.radius for rod in rods])
    across = ((ray_x * rod_y - ray_y * rod_x) / SHAFT_RADIUS).clip(-1, 1)
    facing = np.sqrt(1 - across * across)
    end_depth = map_to_pixels([rod.depth / rod.radius for rod in rods])
    along = (((ray_x * rod_x + ray_y * rod_y - facing) / from_axis - end_depth) * view.focal_length).clip(0, 2000)

    texture_offset = map_to_pixels(rng.uniform(-0.25, 0.25, len(rods)))
    texture_y = (0.5 + 0.3 * across + texture_offset) * TEXTURE_SIZE[1]
    texture = cv2.remap(
        material.shaft_texture, along * TEXTURE_PIXELS_PER_RADIUS, texture_y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )

    sun = rng.normal(-np.pi / 2, 1.2)
    sun_x, sun_y = float(np.cos(sun)), float(np.sin(sun))
    diffuse = (across * (ray_y * sun_x - ray_x * sun_y) - facing * (ray_x * sun_x + ray_y * sun_y)).clip(min=0)
    light = 0.15 + 0.55 * facing + 0.4 * diffuse + material.gloss * np.square(np.square(diffuse * diffuse))
    light *= map_to_pixels(rng.uniform(0.75, 1.2, len(rods)) * rng.uniform(0.7, 1.7))
    shafts = apply_gain(texture, light * (0.15 + along).clip(max=1) if material.is_split else light)
    if material.collar_length:
        face_colours = np.average(material.faces[..., :3], (1, 2), material.faces[..., [3, 3, 3]])
        collars = to_float32(face_colours).take(index_map, axis=0, mode="wrap")
        lengths = map_to_pixels(material.collar_length * rng.uniform(0.3, 1.5, len(rods)))
        relief = texture[..., 1] / material.shaft_texture[..., 1].mean()
        collar_light = (0.5 + 0.25 * facing + 0.3 * diffuse) * (0.6 + 0.4 * relief) * rng.uniform(0.75, 1.2)
        shafts = blend_colours(shafts, apply_gain(collars, collar_light), 0.4 + relief * (0.6 - 0.6 * along / lengths))
    cv2.copyTo(shafts, (index_map >= 0).view(np.uint8), image)
    radii = map_to_pixels([rod.radius for rod in rods])
    return cv2.GaussianBlur(image, (3, 3), 0.6), (end_depth * view.focal_length + along) * radii


def paint_faces(
    rng: Generator, image: Array, depths: Array, rods: list[Rod], index_map: Array, view: View, material: Material
) -> Boxes:
    """Paint the ends in `image` and `depths`, and return their whole boxes, hidden parts included."""
    side = material.faces.shape[1]
    foreshortening, slants = _sample_compression_matrix(rng, 0.25 * rng.random() ** 3), material.slant * rng.random()
    blade_angle, twist = rng.uniform(0, 7), rng.choice([0.4, 3, 3])
    unevenness = rng.uniform(0.03, 0.2)
    boxes = []
    for index, rod in enumerate(rods):
        if not rod.has_visible_end:
            continue
        point, radius = rod.project_end(view)
        centre, variant = np.array([point.real, point.imag]), index % len(material.faces)
        angle = float(np.angle(-rod.position)) if material.is_hollow else rng.normal(blade_angle, twist)
        shape = (
            foreshortening
            @ _sample_compression_matrix(rng, slants * rng.random() ** 2)
            @ build_rotation_matrix(angle)
            * radius
        )
        outline = material.outlines[variant] @ shape.T + centre
        low, high = outline.min(axis=0), outline.max(axis=0)
        boxes.append([*low, *high])

        left, top = np.maximum(low - 1, 0).astype(int)
        window = np.s_[top : int(high[1]) + 2, left : int(high[0]) + 2]
        destination = image[window]
        per_texel = shape * 2 * FACE_EXTENT / side
        offset = centre - 0.5 - (left, top) - per_texel.sum(axis=1) * (side - 1) / 2
        face = cv2.warpAffine(material.faces[variant], np.column_stack([per_texel, offset]), destination.shape[1::-1])
        brightness = np.exp(rng.normal(0, unevenness))
        opacity = face[..., 3] * (index_map[window] <= index)
        destination += apply_gain(face[..., :3] * float(brightness) - destination, opacity)
        depths[window][opacity > 0.5] = rod.depth * view.focal_length
    return to_float32(boxes).reshape(-1, 4)


def _sample_compression_matrix(rng: Generator, fraction: float) -> Array:
    """A matrix that shortens one direction by `fraction`."""
    tilt = rng.uniform(0, np.pi)
    return build_rotation_matrix(tilt) @ np.diag([1, 1 - fraction]) @ build_rotation_matrix(-tilt)
