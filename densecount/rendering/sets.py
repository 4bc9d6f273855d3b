"""Rendered scenes saved as labelled images."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from densecount.core.boxes import clip_boxes, expand_boxes
from densecount.core.dataset import LabelledImage, Labels
from densecount.core.files import stage_path
from densecount.rendering.scene import Scene, SceneKind, render_scene

SCENE_KIND_CYCLE: tuple[SceneKind, ...] = (
    "bars",
    "nothing",
    "bars",
    "pipes",
    "bars",
    "logs",
    "bars",
    "nothing",
    "logs",
    "bars",
    "logs",
    "pipes",
    "bars",
)
MIXED_SCENE_SIZE = (640, 480)
BOX_MARGIN = 0.02  # on each side. Annotated boxes lie just outside the outline


def save_scene(scene: Scene, output_path: Path) -> LabelledImage:
    with stage_path(output_path) as path:
        Image.fromarray(scene.pixels).save(path, quality=90)
    return LabelledImage(output_path.resolve(), (scene.pixels.shape[1], scene.pixels.shape[0]), scene.labels)


def render_mixed_scenes(
    output_directory: Path, seeds: Iterable[int], is_natural: bool = False
) -> tuple[LabelledImage, ...]:
    """Bars, pipes, logs, and scenes with none of them: what the starter model learns from."""
    scenes = (
        (
            seed,
            render_scene(seed, SCENE_KIND_CYCLE[seed % len(SCENE_KIND_CYCLE)], MIXED_SCENE_SIZE, is_natural=is_natural),
        )
        for seed in seeds
    )
    return tuple(save_scene(_add_box_margin(scene), output_directory / f"{seed}.jpg") for seed, scene in scenes)


def _add_box_margin(scene: Scene) -> Scene:
    return Scene(
        scene.pixels, Labels.from_arrays(clip_boxes(expand_boxes(scene.labels.boxes, BOX_MARGIN), MIXED_SCENE_SIZE))
    )
