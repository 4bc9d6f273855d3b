import itertools

import numpy as np
import pytest

from densecount.core.boxes import compute_median_size
from densecount.rendering.objects import render_object_scene
from densecount.rendering.objects.classes import CATEGORIES, sample_class, sample_classes
from densecount.rendering.objects.compositing import Canvas, Lighting
from densecount.rendering.objects.layouts import sample_layout
from densecount.rendering.objects.palettes import are_colours_distinct
from densecount.rendering.objects.scene import MIN_VISIBILITY
from densecount.rendering.objects.sprites import Surface, render_sprite
from densecount.rendering.objects.supports import draw_supports
from densecount.rendering.objects.templates import Part, Template, build_rectangle


def create_canvas():
    return Canvas(np.zeros((100, 100, 3), np.uint8), Lighting(np.array([0, 0, 1.0]), 1, 0, 0, 0, 0.1))


def draw_square(canvas, centre, side=40, is_labelled=True):
    rng = np.random.default_rng(0)
    template = Template([Part(build_rectangle(0, 1, 1), profile="bevel")], deformation=0)
    sprite = render_sprite(rng, template, Surface(0, 2, 0, 0, 1), 0)
    palette = np.ones((3, 3))
    canvas.draw_sprite(sprite, sample_class(rng, "tile", 1), palette, np.array(centre), side * np.eye(2), is_labelled)


def test_the_seed_determines_the_scene():
    first, other, repeated = (render_object_scene(seed, 128) for seed in (1, 2, 1))
    for name in ("pixels", "boxes", "classes", "visibility"):
        np.testing.assert_array_equal(getattr(first, name), getattr(repeated, name))
    assert not np.array_equal(first.pixels, other.pixels)


def test_labels_are_valid_and_the_typical_object_measures_32_pixels():
    scenes = [render_object_scene(seed, 192) for seed in range(30)]
    for scene in scenes:
        assert (scene.pixels.shape, scene.pixels.dtype, scene.boxes.dtype) == ((192, 192, 3), np.uint8, np.float32)
        assert len(scene.boxes) == len(scene.classes) == len(scene.visibility) > 0
        assert ((scene.boxes >= 0) & (scene.boxes <= 192)).all()
        assert (scene.boxes[:, 2:] > scene.boxes[:, :2]).all()
        assert ((scene.visibility >= MIN_VISIBILITY) & (scene.visibility <= 1)).all()
    assert 27 < np.median([compute_median_size(scene.boxes) for scene in scenes]) < 37
    assert 8 < sum(len(set(scene.classes)) > 1 for scene in scenes) < 27


def test_a_side_below_the_minimum_is_rejected():
    with pytest.raises(ValueError, match="side must be at least 128, got 64"):
        render_object_scene(0, 64)


@pytest.mark.parametrize("side", [16, 40])  # both mipmap levels
def test_the_box_encloses_the_drawn_pixels(side):
    canvas = create_canvas()
    draw_square(canvas, (40, 60), side)
    rows, columns = np.nonzero(canvas.image[..., 0] > 0.25)
    boxes, visibility = canvas.measure_instances()
    np.testing.assert_allclose(boxes, [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], atol=1)
    np.testing.assert_allclose(boxes, [np.array([40, 60, 40, 60]) + np.array([-1, -1, 1, 1]) * side / 2], atol=1)
    assert visibility.tolist() == [1]


@pytest.mark.parametrize("occluder", ["object", "clutter", "layer"])
def test_occlusion_reduces_the_box_and_the_visibility(occluder):
    canvas = create_canvas()
    draw_square(canvas, (40, 50))
    if occluder == "layer":
        layer = np.zeros((100, 100, 4), np.uint8)
        layer[:, 40:] = 255
        canvas.draw_occluders(layer)
    else:
        draw_square(canvas, (60, 50), is_labelled=occluder == "object")
    boxes, visibility = canvas.measure_instances()
    assert len(boxes) == (2 if occluder == "object" else 1)
    np.testing.assert_allclose(boxes[0], [20, 30, 40, 70], atol=1)
    assert visibility[0] == pytest.approx(0.5, abs=0.04)


def test_the_image_border_reduces_the_visibility():
    canvas = create_canvas()
    draw_square(canvas, (0, 0))
    draw_square(canvas, (-200, 50))
    np.testing.assert_allclose(canvas.measure_instances()[1], [0.25, 0], atol=0.02)


@pytest.mark.parametrize("category", CATEGORIES)
def test_classes_with_one_shape_have_constant_and_distinct_colours(category):
    for seed in range(4):
        classes = sample_classes(np.random.default_rng(seed), category, has_uniform_shape=False)
        for first, second in itertools.combinations(classes, 2):
            if CATEGORIES[first.category].silhouette == CATEGORIES[second.category].silhouette:
                assert not first.is_multicoloured
                assert first.colour_drift is None
                assert any(map(are_colours_distinct, first.palette, second.palette))


def test_a_shelf_board_is_drawn_below_each_object():
    rng = np.random.default_rng(3)
    object_class = sample_class(rng, "package", 1)
    layout, pixels = sample_layout(rng, "shelf", object_class, 320), np.zeros((320, 320, 3), np.uint8)
    draw_supports(rng, pixels, "shelf", layout, object_class)
    bottoms = layout.centres + 160 + layout.matrices[:, :, 1] * (object_class.extent[1] / 2 + 0.04)
    columns, rows = bottoms[((bottoms > 0) & (bottoms < 320)).all(axis=1)].astype(int).T
    assert len(rows) > 10
    assert pixels[rows, columns].any(axis=1).all()
