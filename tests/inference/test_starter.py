"""The bundled model, through the Python API, on rendered scenes that it has not trained on."""

import json
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import densecount
from densecount.core.boxes import compute_median_size
from densecount.core.dataset import Labels
from densecount.core.images import resize_pixels
from densecount.engine.training.recipe_resolution import resolve_recipe
from densecount.errors import UsageError
from densecount.inference.card import STARTER_DIRECTORY, ModelCard
from densecount.inference.result import NO_DETECTIONS_WARNING
from densecount.recipes.loading import load_recipe
from densecount.rendering import render_scene
from densecount.workflows.datasets import read_labelled_dataset
from densecount.workspace.settings import Workspace

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def model():
    return densecount.load("starter")


@pytest.fixture(scope="module")
def scene():
    return render_scene(309, "bars", (1200, 900), 54, is_natural=True)


def test_the_model_is_small_and_describes_its_purpose():
    assert sum(file.stat().st_size for file in STARTER_DIRECTORY.iterdir()) <= 12_000_000
    assert "not for" in ModelCard.read_file(STARTER_DIRECTORY).about


def test_a_file_and_an_array_give_the_same_typed_result(model, scene, tmp_path):
    Image.fromarray(scene.pixels).save(tmp_path / "a.png")
    from_file, from_array = model.count(str(tmp_path / "a.png")), model.count(scene.pixels)
    np.testing.assert_array_equal(from_file.boxes, from_array.boxes)
    assert len(from_file) == len(from_file.labels) == pytest.approx(len(scene.labels), rel=0.03)
    assert len(model.count(scene.pixels, thorough=True)) == pytest.approx(len(scene.labels), rel=0.03)
    with pytest.raises(UsageError, match="uint8"):
        model.count(scene.pixels / 255)


@pytest.mark.parametrize(("scale_factor", "padding_factor"), [(1 / 3, 1), (3, 1), (1, 3), (1, 6)])
def test_the_count_is_invariant_to_object_scale_and_padding(model, scene, scale_factor, padding_factor):
    pixels = resize_pixels(scene.pixels, (round(1200 * scale_factor), round(900 * scale_factor)))
    pixels = np.pad(
        pixels, [(450 * (padding_factor - 1),) * 2, (600 * (padding_factor - 1),) * 2, (0, 0)], constant_values=110
    )
    assert len(model.count(pixels)) == pytest.approx(len(model.count(scene.pixels)), rel=0.03)


@pytest.mark.parametrize("seed", [303, 305, 310])
def test_rarely_used_channels_cause_no_bursts_of_false_positives(model, seed):
    scene = render_scene(seed, "bars", (1200, 900), 54, is_natural=True)
    for width in 600, 660, 714:
        detections = model.predictor.backend(resize_pixels(scene.pixels, (width, width * 3 // 4)), 0.48)
        assert len(detections) == pytest.approx(len(scene.labels), rel=0.1)
        assert detections.scores.max() < 0.98  # such a burst scores 1


def test_bundles_at_two_distances_are_both_counted(model, scene):
    near, far = resize_pixels(scene.pixels, (2400, 1800)), resize_pixels(scene.pixels, (600, 450))
    both = np.hstack([near, np.pad(far, [(675, 675), (0, 0), (0, 0)], constant_values=110)])
    mostly_far = np.hstack([near, np.tile(far, (4, 8, 1))])
    for thorough in False, True:
        assert len(model.count(both, thorough=thorough)) == pytest.approx(2 * len(scene.labels), rel=0.06)
    near_count = np.count_nonzero(model.count(mostly_far).boxes[:, 2] < 2400)
    assert near_count == pytest.approx(len(scene.labels), rel=0.1)


@pytest.mark.parametrize("sigmas", [(5, 5), (7, 0.3), (0.3, 7)])
def test_a_blurred_image_is_counted_within_its_range(model, scene, sigmas):
    pixels = cv2.GaussianBlur(scene.pixels, (0, 0), sigmaX=sigmas[0], sigmaY=sigmas[1])
    count, reviewed = model.count(pixels), densecount.Review(pixels, model=model).count
    assert (reviewed.range, reviewed.warnings) == (count.range, count.warnings)
    assert len(count) == pytest.approx(len(scene.labels), rel=0.1)
    assert count.range[0] <= len(scene.labels) <= count.range[1]


def test_a_close_up_of_a_few_bars_is_counted_and_reported_as_truncated(model, scene):
    x, y = np.median(scene.labels.boxes[:, :2], axis=0).astype(int)
    count = model.count(resize_pixels(scene.pixels[y - 120 : y + 120, x - 120 : x + 120], (2000, 2000)))
    assert compute_median_size(count.boxes) == pytest.approx(54 * 2000 / 240, rel=0.25)
    assert count.is_truncated


@pytest.mark.parametrize("seed", range(300, 312))
def test_images_without_objects_have_count_0(model, seed):
    noise = np.random.default_rng(seed).integers(0, 256, (3 << seed % 8, 4 << seed % 8, 3), np.uint8)
    for pixels in render_scene(seed, "nothing").pixels, resize_pixels(noise, (640, 480)):
        count = model.count(pixels)
        assert (len(count), count.warnings) == (0, (NO_DETECTIONS_WARNING,))


def test_count_needs_no_workspace_and_saves_an_overlay(run):
    exit_code, stdout, stderr = run("count", ROOT / "sample_data" / "image.jpg", "--json", "--annotate", "out")
    assert (exit_code, "starter" in stderr, [path.name for path in Path().iterdir()]) == (0, True, ["out"])
    labels = json.loads((ROOT / "sample_data" / "annotations.json").read_text())["annotations"]
    assert json.loads(stdout)["count"] == pytest.approx(sum(box["image_id"] == 1 for box in labels), abs=2)
    with Image.open("out/image.counted.jpg") as overlay:
        assert overlay.width >= 1400


def test_the_documented_export_example_gives_the_same_count(run, model, scene):
    Image.fromarray(scene.pixels).save("photo.jpg", quality=95)
    assert [run("export", "counter.onnx")[0] for _ in range(2)] == [0, 2]
    page, namespace = (ROOT / "docs" / "counting.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(import json\n.*?)```", page, re.DOTALL)[1], namespace)
    assert len(namespace["boxes"]) == pytest.approx(len(model.count("photo.jpg")), rel=0.02)


def test_the_model_adapts_to_unlabelled_images(run, scene, monkeypatch):
    monkeypatch.setattr("densecount.workflows.training.RENDERED_SCENE_COUNT", 3)
    Path("yard").mkdir()
    Image.fromarray(scene.pixels).save("yard/a.jpg")
    assert run("import", "--unlabelled", "yard")[0] == 0
    assert run("pretrain")[0] == 2
    assert run("train-ssl", "--steps", 3)[0] == 0
    training = ModelCard.read_file(Workspace(Path()).get_current_model()).training
    assert (training.initial_weights, training.labelled, training.unlabelled) == ("starter", 0, 1)
    assert training.history[0]["pseudo-boxes/photo"] == pytest.approx(len(scene.labels), rel=0.1)


def test_train_starter_saves_an_equivalent_model(run):
    assert run("train-starter", "new", "--scenes", 2, "--steps", 1, "--set", "detector.weights=none")[0] == 0
    assert ModelCard.read_file(Path("new")).about == ModelCard.read_file(STARTER_DIRECTORY).about
    assert sum(file.stat().st_size for file in Path("new").iterdir()) <= 12_000_000


def test_training_starts_from_the_starter_only_if_it_detects_the_labelled_objects():
    bar_images = read_labelled_dataset(ROOT / "sample_data").labelled
    mismatched_images = [
        replace(image, labels=Labels.from_arrays(image.labels.boxes * (1, 1, 1, 2))) for image in bar_images
    ]
    for images, weights in (bar_images, "starter"), (mismatched_images, "imagenet"):
        recipe = resolve_recipe(load_recipe("dense"), images, "cpu")
        assert (recipe.detector.weights, recipe.empty_scenes > 0) == (weights, weights == "starter")
    assert resolve_recipe(load_recipe("dense-medium"), bar_images, "cpu").detector.weights == "imagenet"
