"""Rendered photos and datasets of any size, for timing."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from densecount.core.boxes import clip_boxes, compute_areas
from densecount.core.dataset import LabelledImage, Labels
from densecount.datasets.writing import write_labels
from densecount.rendering import render_scene

SCENE_SIZE = WIDTH, HEIGHT = 640, 480


def tile_scene(seed, tile_count, kind="bars"):
    """The pixels and boxes of `tile_count` x `tile_count` copies of one scene."""
    scene = render_scene(seed, kind, SCENE_SIZE, 30, is_natural=True)
    shifts = [[x * WIDTH, y * HEIGHT] * 2 for x in range(tile_count) for y in range(tile_count)]
    boxes = np.concatenate([scene.labels.boxes + shift for shift in shifts])
    return np.tile(scene.pixels, (tile_count, tile_count, 1)), boxes


def write_image(path, pixels, boxes, zoom=1):
    image = Image.fromarray(pixels)
    image = image.resize((round(image.width * zoom), round(image.height * zoom)))
    image.save(path, quality=90)
    return LabelledImage(Path(path).resolve(), image.size, Labels.from_arrays(boxes * zoom))


def write_tiled_image(path, tile_count, zoom=1):
    return write_image(path, *tile_scene(1, tile_count), zoom)


def write_empty_image(path, tile_count):
    return write_image(path, *tile_scene(7, tile_count, "nothing"))


def write_dataset(directory, photo_count):
    """COCO labels for random crops of ten tiled scenes. `import` would merge identical photos."""
    rng, scenes, images = np.random.default_rng(0), [tile_scene(seed, 2) for seed in range(10)], []
    with tempfile.TemporaryDirectory() as source_directory:
        for index in range(photo_count):
            (pixels, boxes), (x, y) = scenes[index % len(scenes)], rng.integers(SCENE_SIZE)
            clipped_boxes = clip_boxes(boxes - [x, y, x, y], SCENE_SIZE)
            is_visible = compute_areas(clipped_boxes) > compute_areas(boxes) / 2
            path = Path(source_directory, f"{index}.jpg")
            images.append(write_image(path, pixels[y : y + HEIGHT, x : x + WIDTH], clipped_boxes[is_visible]))
        write_labels("coco", images, ["end"], directory)
