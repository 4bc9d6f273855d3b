"""Composing a scene from its background, rods, clutter and camera effects."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, Size, clip_boxes, compute_pairwise_iou, rescale_boxes
from densecount.core.dataset import Labels
from densecount.rendering import backgrounds, shading
from densecount.rendering.camera import apply_blur, apply_camera_effects
from densecount.rendering.clutter import add_clutter
from densecount.rendering.materials import Material
from densecount.rendering.metals import create_bar_material, create_pipe_material
from densecount.rendering.paint import Array, sample_log_uniform, to_float32, to_uint8
from densecount.rendering.rods import Rod, View, sample_bundles, sample_passing_rods, sample_view
from densecount.rendering.shadows import apply_shadows
from densecount.rendering.wood import create_log_material

SceneKind = Literal["bars", "pipes", "logs", "nothing"]
SCENE_KINDS: tuple[SceneKind, ...] = get_args(SceneKind)

TYPICAL_OBJECT_SIZES = (24, 38)
RANDOM_COLOUR_PROBABILITY = 0.2  # scenes in arbitrary colours, so that a model learns shapes and not a palette
NATURAL_MIN_VISIBLE_FRACTION = 0.6
BLUR_PROBABILITY, BLUR_LENGTHS = 0.2, (0.1, 0.48)  # in object sizes
FAR_BUNDLE_PROBABILITY, FAR_BUNDLE_DISTANCES = 0.6, (2.5, 6)
FAR_BUNDLE_EXTENT = 28  # the side of its window, in radii
MAX_FAR_COUNT_RATIO = 0.8  # to the near ends, whose size must remain the median that sets the training scale
MAX_COMPRESSION = 2.8  # the ratio of an end's height to its width
_MATERIALS = {
    "bars": create_bar_material,
    "pipes": create_pipe_material,
    "logs": create_log_material,
}


@dataclass(frozen=True, eq=False)
class Scene:
    pixels: NDArray[np.uint8]  # height x width x RGB
    labels: Labels  # a box around each whole end face, its hidden part included, cut off at the frame


def render_scene(
    seed: int,
    kind: SceneKind = "bars",
    size: Size = (640, 480),
    object_size: float | None = None,
    *,
    is_natural: bool = False,
) -> Scene:
    """Draw a scene; the same arguments give the same scene.

    `object_size` is the side of a typical box in pixels, about 30 if not given. `is_natural` selects natural colours,
    a yard as the background, one distance, ends that are mostly visible, and mild camera effects.
    """
    rng = np.random.default_rng([seed, SCENE_KINDS.index(kind)])
    radius = (object_size or sample_log_uniform(rng, *TYPICAL_OBJECT_SIZES)) / 2
    has_random_colours = not is_natural and rng.random() < RANDOM_COLOUR_PROBABILITY
    material = _MATERIALS.get(kind, create_bar_material)(rng, radius, has_random_colours)
    if is_natural:
        material = replace(material, min_visible_fraction=NATURAL_MIN_VISIBLE_FRACTION)
    canvas_size = size if is_natural else _sample_canvas_size(rng, size, material)
    view = sample_view(rng, canvas_size, radius)

    has_passing_rods = rng.random() < (0.75 if kind == "bars" else 0.2)
    rods = sample_passing_rods(rng, view, radius) if has_passing_rods else []
    if kind != "nothing":
        rods += sample_bundles(rng, view, material, radius)

    is_in_yard = is_natural or (kind != "nothing" and rng.random() < 0.35)
    pixels = (backgrounds.render_yard if is_in_yard else backgrounds.render_background)(rng, canvas_size)
    boxes = np.empty((0, 4), np.float32)
    if rods:
        pixels, boxes = _paint_rods(rng, pixels, rods, view, material, radius)
        if len(boxes) and not is_natural and rng.random() < FAR_BUNDLE_PROBABILITY:
            boxes = np.vstack([boxes, _paint_far_bundle(rng, pixels, boxes, material, radius)])
        add_clutter(rng, pixels, boxes, radius)
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    if not is_natural and rng.random() < BLUR_PROBABILITY:
        pixels = apply_blur(rng, pixels, 2 * radius * rng.uniform(*BLUR_LENGTHS))
    return Scene(
        apply_camera_effects(rng, pixels, severity=0.5 if is_natural else 1),
        Labels.from_arrays(clip_boxes(rescale_boxes(boxes, canvas_size, size), size)),
    )


def _sample_canvas_size(rng: Generator, size: Size, material: Material) -> Size:
    """A canvas of the same area, which compresses the ends along one axis when it is resized to `size`."""
    if rng.random() >= material.compression_probability:
        return size
    factor = MAX_COMPRESSION ** (rng.random() ** 1.5 / 2)
    return round(size[0] * factor), round(size[1] / factor)


def _paint_rods(
    rng: Generator, background: Array, rods: list[Rod], view: View, material: Material, radius: float
) -> tuple[Array, Boxes]:
    index_map = shading.render_index_map(rods, view)
    image, depths = shading.paint_shafts(rng, to_float32(background) / 255, rods, index_map, view, material)
    depths[index_map < 0] = np.inf
    boxes = shading.paint_faces(rng, image, depths, rods, index_map, view, material)
    return to_uint8(apply_shadows(rng, image, depths, rods, view, radius)), boxes


def _paint_far_bundle(rng: Generator, pixels: Array, near_boxes: Boxes, material: Material, radius: float) -> Boxes:
    """Paint a bundle of much smaller ends beside `near_boxes`, if it fits."""
    side = int(FAR_BUNDLE_EXTENT * radius)
    window_side = int(side / sample_log_uniform(rng, *FAR_BUNDLE_DISTANCES))
    corners = (rng.random((64, 2)) * (np.array(pixels.shape[1::-1]) - window_side)).astype(int)
    windows = to_float32(np.hstack([corners, corners + window_side]))
    is_free = (compute_pairwise_iou(windows, near_boxes) == 0).all(1) & (corners >= 0).all(1)
    view = sample_view(rng, (side, side), radius)
    rods = sample_bundles(rng, view, material, radius)
    if not (is_free.any() and rods):
        return near_boxes[:0]
    distances = [abs(rod.project_end(view)[0] - complex(side, side) / 2) for rod in rods]
    indices = np.sort(np.argsort(distances)[: 1 + int(MAX_FAR_COUNT_RATIO * len(near_boxes))])
    x, y = corners[is_free][0]
    window = pixels[y : y + window_side, x : x + window_side]
    background = cv2.resize(window, view.size, interpolation=cv2.INTER_NEAREST)
    painted, boxes = _paint_rods(rng, background, [rods[index] for index in indices], view, material, radius)
    window[:] = cv2.resize(painted, (window_side, window_side), interpolation=cv2.INTER_AREA)
    return to_float32(clip_boxes(boxes, view.size) * window_side / side + (x, y, x, y))
