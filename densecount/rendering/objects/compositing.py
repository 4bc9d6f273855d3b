"""Lights sprites and composites them back to front, and records which instance is visible at each pixel."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from densecount.rendering.objects.classes import ObjectClass
from densecount.rendering.objects.sprites import SPRITE_SIZE, Sprite
from densecount.rendering.paint import Array, apply_gain, to_float32


@dataclass(frozen=True, eq=False)
class Lighting:
    direction: Array  # unit vector towards the light, with z towards the camera
    ambient: float
    diffuse: float
    shadow_opacity: float  # negative for the halo of phase-contrast microscopy
    shadow_length: float  # in object sizes, as is `shadow_blur`
    shadow_blur: float
    object_opacity: float = 1


def sample_lighting(rng: Generator, environment: str) -> Lighting:
    azimuth, zenith = rng.normal(-np.pi / 2, 1.1), rng.uniform(0.2, 1.1)
    direction = np.array([np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)])
    if environment == "microscope":
        diffuse = 0.05 + 0.4 * rng.random() ** 2
        return Lighting(direction, 1 - diffuse, diffuse, rng.choice([0.1, 0.3, -0.25]), 0, 0.2, rng.uniform(0.55, 1))
    diffuse = rng.uniform(0.15, 0.8)
    shadow_opacity = 0 if environment == "sky" else rng.uniform(0.15, 0.8)
    return Lighting(direction, 1.1 - 0.85 * diffuse, diffuse, shadow_opacity, *rng.uniform([0, 0.1], [0.22, 0.4]))


class Canvas:
    def __init__(self, background: Array, lighting: Lighting) -> None:
        self.image = to_float32(background) / 255
        self.lighting = lighting
        self._index_map = np.full(background.shape[:2], -1, np.int32)
        self._footprints: list[tuple[tuple[slice, slice], int]] = []
        halfway = lighting.direction + np.array([0, 0, 1])
        self._light_vectors = np.array([lighting.direction * lighting.diffuse, halfway / np.linalg.norm(halfway)])

    def draw_sprite(
        self, sprite: Sprite, object_class: ObjectClass, palette: Array, centre: Array, matrix: Array, is_labelled: bool
    ) -> None:
        """`matrix` maps object coordinates to pixels. Labelled sprites are indexed in the order of the calls."""
        lighting, size = self.lighting, np.sqrt(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]))
        sprite, per_texel = (sprite, 1) if size > 0.55 * SPRITE_SIZE else (sprite.half_resolution, 2)
        linear, texture_size = matrix * (per_texel / SPRITE_SIZE), np.array(sprite.weights.shape[1::-1])
        half_size = abs(linear) @ texture_size / 2 + size * (lighting.shadow_length + lighting.shadow_blur / 2)
        left, top = np.floor(centre - half_size).astype(int).tolist()
        width, height = (2 * half_size + 2).astype(int).tolist()
        side = len(self.image)
        x0, y0, x1, y1 = (min(max(value, 0), side) for value in (left, top, left + width, top + height))
        window, crop = np.s_[y0:y1, x0:x1], np.s_[y0 - top : y1 - top, x0 - left : x1 - left]
        transform = np.empty((2, 3))
        transform[:, :2], transform[:, 2] = linear, centre - 0.5 - (left, top) - linear @ (texture_size - 1) / 2
        weights = cv2.warpAffine(sprite.weights, transform, (width, height))
        alpha = cv2.extractChannel(weights, 3)
        mask = alpha > 0.5
        if is_labelled:
            self._footprints.append((window, int(np.count_nonzero(mask))))
        if x0 == x1 or y0 == y1:
            return
        self._index_map[window][mask[crop]] = len(self._footprints) - 1 if is_labelled else -1

        # The light is rotated into the sprite's frame, which is cheaper than rotating its normals.
        vectors = np.zeros((2, 4), np.float32)
        vectors[:, :2] = self._light_vectors[:, :2] @ (matrix / np.hypot(*matrix))
        vectors[:, 2] = self._light_vectors[:, 2]
        normals = cv2.warpAffine(sprite.normals, transform, (width, height))
        diffuse, specular = cv2.split(np.maximum(cv2.transform(normals, vectors), 0.02))
        colour_matrix = np.zeros((3, 4), np.float32)
        colour_matrix[:, :3] = palette.T * lighting.object_opacity
        colour = apply_gain(cv2.transform(weights, colour_matrix), diffuse + lighting.ambient * normals[..., 3])
        if object_class.gloss > 0.05 and lighting.object_opacity == 1:
            highlight = np.exp((specular - 1) * object_class.shininess) * alpha * object_class.gloss
            colour += cv2.cvtColor(highlight, cv2.COLOR_GRAY2RGB)

        shift_x, shift_y = (-size * lighting.shadow_length * lighting.direction[:2]).round().astype(int).tolist()
        kernel_size = int(size * lighting.shadow_blur) | 1
        shadow = cv2.warpAffine(alpha, to_float32([[1, 0, shift_x], [0, 1, shift_y]]), (width, height))
        shadow = cv2.blur(shadow, (kernel_size, kernel_size))
        transmission = (1 - float(lighting.shadow_opacity) * shadow) * (1 - lighting.object_opacity * alpha)
        self.image[window] = apply_gain(self.image[window], transmission[crop]) + colour[crop]

    def draw_occluders(self, layer: Array) -> None:
        """Composites an unlabelled uint8 RGBA layer with premultiplied alpha."""
        alpha = to_float32(layer[..., 3]) / 255
        shadow = cv2.blur(np.roll(alpha, 3, axis=0), (7, 7))
        transmission = (1 - alpha) * (1 - float(self.lighting.shadow_opacity) * shadow)
        self.image = apply_gain(self.image, transmission) + to_float32(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB)) / 255
        self._index_map[alpha > 0.5] = -1

    def measure_instances(self) -> tuple[Array, Array]:
        """The corners of the visible part of each labelled sprite, and its visible fraction."""
        boxes, visibility = np.zeros((len(self._footprints), 4), np.float32), np.zeros(len(self._footprints))
        for index, (window, area) in enumerate(self._footprints):
            mask = (self._index_map[window] == index).view(np.uint8)
            if visible_area := np.count_nonzero(mask):
                x, y, width, height = cv2.boundingRect(mask)
                left, top = window[1].start + x, window[0].start + y
                boxes[index], visibility[index] = (left, top, left + width, top + height), visible_area / area
        return boxes, to_float32(visibility)
