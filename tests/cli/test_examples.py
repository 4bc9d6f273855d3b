"""Counting by example with the pretrained encoder and the bundled head."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import densecount
from densecount.core.boxes import compute_pairwise_iou
from densecount.core.detections import Detections
from densecount.engine.models import example_backend
from densecount.engine.models.example_head import HEAD_WEIGHTS_PATH, ExampleNetwork, load_example_network
from densecount.errors import DensecountError
from densecount.inference.backend import Tiling
from densecount.inference.example_scoring import RescoringBackend
from densecount.workflows.examples import load_example_model

pytestmark = pytest.mark.usefixtures("pretrained_encoder")


def draw_discs(size, *groups):
    """Each group is a colour and its boxes."""
    image = Image.fromarray(np.random.default_rng(0).integers(170, 200, (size[1], size[0], 3), np.uint8))
    for colour, boxes in groups:
        for box in boxes.tolist():
            ImageDraw.Draw(image).ellipse(box, colour, "black")
    return image


def build_grid(columns, rows, side=30, origin=(8, 8)):
    corners = np.array([(x, y) for y in range(rows) for x in range(columns)]) * round(1.4 * side) + origin
    return np.hstack([corners, corners + side]).astype(np.float32)


def build_options(name, boxes):
    return [word for box in boxes for word in (name, ",".join(map(str, box)))]


def assert_boxes_match(actual, expected):
    assert len(actual) == len(expected)
    assert compute_pairwise_iou(expected, np.array(actual, np.float32)).max(1).min() > 0.5


def test_examples_in_one_photo_count_a_directory_without_look_alikes(run):
    grid, directory = build_grid(4, 3), Path("photos")
    expected = {"a.png": grid[:5], "b.png": grid[::2], "c.png": grid[:0]}
    directory.mkdir()
    for name, boxes in expected.items():
        draw_discs((176, 136), ("navy", grid), ("red", boxes)).save(directory / name)
    options = [*build_options("--example", grid[[0, 2, 6]]), "--examples-in", directory / "b.png"]
    code, out, err = run("count", directory, *options, "--json", "--csv", "counts.csv", "--annotate", "pictures")
    assert (code, f"Using 3 examples in {directory / 'b.png'}, at threshold" in err) == (0, True), err
    first, second, third = map(json.loads, out.splitlines())
    assert_boxes_match(first["boxes"], expected["a.png"])
    assert_boxes_match(second["boxes"], expected["b.png"])
    assert (third["count"], first["model"], Path(first["picture"]).is_file()) == (0, "examples", True)
    assert [row["count"] for row in csv.DictReader(Path("counts.csv").read_text("utf-8-sig").splitlines())][:3] == [
        "5",
        "6",
        "0",
    ]


@pytest.mark.parametrize("thorough", [False, True])
def test_a_counter_example_excludes_its_kind(thorough):
    grid = build_grid(3, 2)
    pixels = np.array(draw_discs((136, 96), ("red", grid[:2]), ("gold", grid[2:4]), ("darkorange", grid[4:])))
    assert len(load_example_model(pixels, grid[[0, 2]]).count(pixels)) == 6
    count = load_example_model(pixels, grid[[0, 2]], grid[[4]]).count(pixels, thorough=thorough)
    assert_boxes_match(count.boxes, grid[:4])


def test_objects_of_very_different_sizes_are_found():
    medium, large, small = build_grid(3, 2), build_grid(1, 1, 84, (140, 6)), build_grid(4, 1, 12, (10, 100))
    expected = np.vstack([medium, large, small])
    pixels = np.array(draw_discs((232, 124), ("red", expected)))
    assert_boxes_match(load_example_model(pixels, [*medium[:2], small[0]]).count(pixels).boxes, expected)


def test_another_photo_may_have_another_scale():
    first, second = build_grid(3, 2), build_grid(5, 4, 17, (5, 3))
    model = load_example_model(np.array(draw_discs((136, 96), ("red", first))), first[:3])
    assert_boxes_match(model.count(np.array(draw_discs((136, 96), ("red", second)))).boxes, second)


def test_examples_in_a_crop_count_the_whole_photo():
    grid = build_grid(8, 6)
    pixels = np.array(draw_discs((344, 264), ("red", grid)))
    assert_boxes_match(load_example_model(pixels[:44, :44], grid[:1]).count(pixels).boxes, grid)


def test_a_large_photo_without_a_match_is_probed_only_in_its_centre(monkeypatch):
    model, shapes = load_example_model(np.array(draw_discs((44, 44), ("red", build_grid(1, 1)))), build_grid(1, 1)), []
    monkeypatch.setattr(
        RescoringBackend,
        "predict_batch",
        lambda _, images, __: [shapes.append(images[0].shape) or Detections.from_arrays()],
    )
    assert len(model.count(np.zeros((1500, 2000, 3), np.uint8))) == 0
    assert max(shapes) == (1024, 1024, 3)


def test_tiny_examples_in_a_huge_photo_are_refused_and_small_ones_are_announced(run, monkeypatch):
    def abort_encoding(*_):
        raise DensecountError("the encoder was called")

    monkeypatch.setattr(example_backend, "compute_feature_maps", abort_encoding)
    Image.new("L", (4000, 3000)).save("a.jpg")
    code, _, err = run("count", "a.jpg", "--example", "10,10,18,18")
    assert (code, "enlarged to 192 megapixels, and the limit is 50" in err) == (2, True), err
    code, _, err = run("count", "a.jpg", "--example", "10,10,42,42")
    assert (code, "need an input of 12 megapixels" in err, "the encoder was called" in err) == (1, True, True), err


def test_tiles_count_each_object_once_and_are_encoded_once(monkeypatch):
    grid, encoded, compute_feature_maps = build_grid(8, 2), [], example_backend.compute_feature_maps
    pixels = np.array(draw_discs((344, 96), ("red", grid)))

    def record_call(encoder, images):
        encoded.append(images[0].tobytes())
        return compute_feature_maps(encoder, images)

    monkeypatch.setattr(example_backend, "compute_feature_maps", record_call)
    monkeypatch.setattr(example_backend.ExampleBackend, "tiling", Tiling(max_core_size=128, margin=32))
    review = densecount.Review(pixels, examples=grid[[0, 1, 7]].tolist())
    assert_boxes_match(review.count.boxes, grid)
    assert len(encoded) == len(set(encoded)) > 3


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected"),
    [
        ("a.png --example 200,200,230,230", 2, "a.png: the example 200,200,230,230 lies outside the photo's 64 x 48"),
        ("a.png --example 8,8,38,38 --model starter", 2, "either --model or --example"),
        ("a.png --counter-example 8,8,38,38", 2, "need at least one --example"),
        ("a.png --examples-in a.png", 2, "need at least one --example"),
        ("a.png --example 8,8,38,38 --examples-in missing.png", 1, "missing.png"),
        ("*.jpg a.png --example 8,8,38,38", 1, "no photo matches"),
    ],
)
def test_invalid_options_give_one_line_and_no_output(run, arguments, expected_code, expected):
    draw_discs((64, 48)).save("a.png")
    code, out, err = run("count", *arguments.split(), "--csv", "counts.csv")
    assert (code, out, expected in err, Path("counts.csv").exists()) == (expected_code, "", True, False), err


def test_train_example_head_saves_trained_weights_like_the_bundled_ones(run):
    arguments = "train-example-head", "head.safetensors", "--scenes", 2, "--steps", 2
    assert run(*arguments)[0] == 0
    torch.manual_seed(0)
    initial, trained = ExampleNetwork().half(), load_example_network(Path("head.safetensors")).half()
    for name in "matcher.projections.0.weight", "head.to_logits.weight":
        assert 0 < (trained.get_parameter(name) - initial.get_parameter(name)).abs().max() < 0.05
    assert Path("head.safetensors").stat().st_size == HEAD_WEIGHTS_PATH.stat().st_size < 1_000_000
    assert run(*arguments)[0] == 2
