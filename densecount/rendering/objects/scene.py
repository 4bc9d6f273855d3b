"""Composes a scene from its classes, layout, environment and camera effects."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from densecount.core.boxes import Boxes
from densecount.rendering import paint
from densecount.rendering.camera import apply_camera_effects
from densecount.rendering.objects import environments, palettes
from densecount.rendering.objects.classes import (
    CATEGORIES,
    SILHOUETTES,
    ObjectClass,
    sample_category,
    sample_class,
    sample_classes,
)
from densecount.rendering.objects.compositing import Canvas, sample_lighting
from densecount.rendering.objects.layouts import OBJECT_SIZE, Layout, sample_layout
from densecount.rendering.objects.supports import draw_supports
from densecount.rendering.paint import Array, sample_log_uniform, to_float32

MIN_SIDE = 128
MIN_VISIBILITY = 0.1
_MIN_BOX_SIDE = 3


@dataclass(frozen=True, eq=False)
class ObjectScene:
    pixels: NDArray[np.uint8]  # side x side x RGB
    boxes: Boxes  # corners of the visible part of each object
    classes: NDArray[np.int64]  # look-alikes have different values
    visibility: NDArray[np.float32]  # the fraction of each object that is neither occluded nor outside the image


def render_object_scene(seed: int, side: int = 320) -> ObjectScene:
    """Renders a square scene whose typical object measures about 32 pixels. Equal arguments give equal scenes.

    Clutter, and objects with a visibility below `MIN_VISIBILITY`, have no label.
    """
    if side < MIN_SIDE:
        raise ValueError(f"side must be at least {MIN_SIDE}, got {side}")
    rng = np.random.default_rng(seed)
    category = sample_category(rng, set())
    layout_name = str(rng.choice(CATEGORIES[category].layouts))
    environment = str(rng.choice(CATEGORIES[category].environments))
    classes = sample_classes(rng, category, layout_name in ("wall", "stack") or environment == "microscope")
    layout = sample_layout(rng, layout_name, classes[0], side)

    colour = environments.sample_environment_colour(rng, environment, classes[0].palette[0])
    if environment == "microscope":
        classes, colour = _apply_stain(rng, classes)
        background = environments.render_microscope_background(rng, side, colour)
    else:
        background = environments.render_environment(rng, environment, side, colour, classes[0].palette[0])
    draw_supports(rng, background, layout_name, layout, classes[0])
    canvas = Canvas(background, sample_lighting(rng, environment))
    if environment != "microscope":
        _draw_clutter(rng, canvas, classes)
    class_indices = _assign_classes(rng, layout, len(classes), side)
    _draw_instances(rng, canvas, layout, classes, class_indices)
    if (occluders := environments.render_occluders(rng, environment, side, colour)) is not None:
        canvas.draw_occluders(occluders)

    boxes, visibility = canvas.measure_instances()
    is_labelled = (visibility >= MIN_VISIBILITY) & (boxes[:, 2:] - boxes[:, :2] >= _MIN_BOX_SIDE).all(axis=1)
    pixels = _simulate_camera(rng, canvas.image)
    return ObjectScene(pixels, boxes[is_labelled], class_indices[is_labelled], visibility[is_labelled])


def _apply_stain(rng: Generator, classes: list[ObjectClass]) -> tuple[list[ObjectClass], Array]:
    """The classes and the background colour of a fluorescence, bright-field or stained image."""
    colour, selector = palettes.sample_object_colour(rng), rng.random()
    tint = colour / colour.max() if rng.random() < 0.6 else np.ones(3, np.float32)
    if selector < 0.4:
        primary, background = tint * rng.uniform(0.3, 0.95), tint * rng.uniform(0.01, 0.13)
    elif selector < 0.7:
        primary = to_float32(rng.uniform([0.25, 0.1, 0.4], [0.7, 0.4, 0.65]))
        background = to_float32([0.9, 0.72, 0.83]) ** rng.uniform(0.3, 1.4)
    else:
        background = tint**0.3 * rng.uniform(0.5, 0.9)
        primary = background * tint**0.4 * rng.uniform(0.5, 0.8)
    first = replace(classes[0], palette=to_float32([primary, background, primary]), colour_drift=None)
    if len(classes) == 1 or rng.random() < 0.5:
        return [first], background
    other_colour = palettes.sample_distinct_colour(rng, [primary, background])
    return [first, replace(first, palette=to_float32([other_colour, background, other_colour]))], background


def _draw_clutter(rng: Generator, canvas: Canvas, classes: list[ObjectClass]) -> None:
    """Unlabelled objects that are much smaller or larger than the labelled ones, and differ in silhouette."""
    silhouettes = {CATEGORIES[object_class.category].silhouette for object_class in classes}
    if silhouettes == SILHOUETTES:
        return
    for _ in range(rng.choice([0, 0, 1, 2, 3])):
        clutter = sample_class(rng, sample_category(rng, silhouettes), 1)
        palette = classes[0].palette if rng.random() < 0.3 else clutter.palette
        is_small = rng.random() < 0.35
        sizes = rng.uniform(0.2, 0.5, rng.integers(5, 40)) if is_small else rng.uniform(1.5, 3.5, rng.integers(1, 3))
        for size in OBJECT_SIZE * sizes:
            matrix = paint.build_rotation_matrix(rng.normal(0, 3 if is_small else 0.5)) * size
            canvas.draw_sprite(clutter.sprites[0], clutter, palette, rng.random(2) * len(canvas.image), matrix, False)


def _assign_classes(rng: Generator, layout: Layout, class_count: int, side: int) -> NDArray[np.int64]:
    """Classes that are interleaved by run, or that occupy the cells of a Voronoi diagram."""
    frequencies = rng.uniform(0.2, 1, class_count) + np.eye(class_count)[0] * 0.6
    if layout.boards or rng.random() < 0.55:
        run_count = layout.run_indices.max(initial=0) + 1
        return rng.choice(class_count, run_count, p=frequencies / frequencies.sum())[layout.run_indices]
    sites = rng.uniform(-side / 2, side / 2, (class_count + rng.integers(4), 2))
    return np.linalg.norm(layout.centres[:, None] - sites, axis=2).argmin(axis=1) % class_count


def _draw_instances(
    rng: Generator, canvas: Canvas, layout: Layout, classes: list[ObjectClass], class_indices: Array
) -> None:
    gain_spread = sample_log_uniform(rng, 0.1 if classes[0].category == "cell" else 0.03, 0.22)
    gains = layout.gains * np.exp(gain_spread * rng.normal(size=len(layout.gains)).clip(-1.7, 1.7))
    gains *= min(1, 0.9 / classes[0].palette[0].max() / np.exp(gain_spread))  # limits overexposure
    appearances = {}
    for index, class_index in enumerate(class_indices):
        object_class, centre, matrix = classes[class_index], layout.centres[index], layout.matrices[index]
        key = (class_index, layout.run_indices[index] if layout.boards else index)
        if key not in appearances:
            sprite = object_class.sprites[rng.integers(len(object_class.sprites))]
            height_ratio = rng.uniform(0.7, 1) if layout.boards and object_class.is_multicoloured else 1
            appearances[key] = sprite, object_class.sample_instance_palette(rng), height_ratio
        sprite, palette, height_ratio = appearances[key]
        if layout.cell_extent is not None:
            ratios = layout.cell_extent / sprite.extent
            is_first_category = object_class.category == classes[0].category
            ratios = ratios * (1, height_ratio) if is_first_category else np.full(2, min(1.15 * ratios.min(), 1))
            if layout.boards:  # aligns the bottom edge with the board
                centre = centre + matrix[:, 1] * (layout.cell_extent[1] - ratios[1] * sprite.extent[1]) / 2
            matrix = matrix * ratios
        canvas.draw_sprite(sprite, object_class, palette * gains[index], centre + len(canvas.image) / 2, matrix, True)


def _simulate_camera(rng: Generator, image: Array) -> NDArray[np.uint8]:
    """Adds depth of field, haze and low resolution to the effects of `apply_camera_effects`."""
    side = len(image)
    if rng.random() < 0.22:
        defocus = (abs(np.linspace(0, 1, side) - rng.uniform(0.4, 1)) * 2 - 0.2).clip(0, 1)
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(1, 2.4))
        image += (blurred - image) * to_float32(defocus)[:, None, None]
    if rng.random() < 0.1:
        contrast = rng.uniform(0.5, 0.85)
        image = image * contrast + (1 - contrast) * rng.uniform(0.15, 0.7)
    reduced_side = side if rng.random() < 0.55 else int(side * rng.uniform(0.35, 0.9))
    pixels = cv2.resize(paint.to_uint8(image), (reduced_side, reduced_side), interpolation=cv2.INTER_AREA)
    pixels = apply_camera_effects(rng, pixels, rng.uniform(0.05, 0.8) * reduced_side / side)
    return np.asarray(cv2.resize(pixels, (side, side), interpolation=cv2.INTER_CUBIC), np.uint8)
