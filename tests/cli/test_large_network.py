"""The large network as a model and as a teacher."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from densecount.engine.methods import pseudo_labeler
from densecount.engine.models.encoder import Encoder
from densecount.engine.models.saving import load_detector
from densecount.engine.models.torch_backend import TorchBackend
from densecount.engine.training import monitoring
from densecount.engine.training.recipe_resolution import resolve_recipe
from densecount.inference.backend import ENCODER_TILING
from densecount.inference.card import WEIGHTS_FILE, ModelCard
from densecount.recipes.loading import load_recipe
from densecount.workflows.models import load_predictor
from densecount.workspace.settings import Workspace
from tests.cli.test_resuming import fail_saves
from tests.shapes import TINY_OVERRIDES, build_set_options, draw_shapes, write_shapes

TOY_RECIPE = "extends: large\ndetector: {weights: none}\nfeed: {crop: 64, object_size: 20}\npretrain: {batch: 2}\n"
MODEL = Path("runs/001-pretrain/model")


@pytest.fixture(autouse=True)
def imported(run):
    Path("toy.yaml").write_text(TOY_RECIPE)
    labelled, unlabelled = write_shapes(Path("photos"), range(2)), write_shapes(Path("more"), range(5, 8))
    for name in ".", "interrupted":
        assert run("-C", name, "import", labelled, "--unlabelled", unlabelled)[0] == 0


def test_it_encodes_each_crop_once_resumes_exactly_and_exports(run, monkeypatch):
    shapes, encode = [], Encoder.forward
    command = "pretrain", "--recipe", "toy.yaml", "--steps", 12
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "forward", lambda self, images: shapes.append(images.shape) or encode(self, images))
        assert run(*command)[0] == 0
    crop_count = sum(isinstance(shape[2], int) and shape[2] == 64 for shape in shapes)
    assert 4 <= crop_count <= 10  # of 24 samples

    monkeypatch.setattr(monitoring, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(monitoring, "MAX_CHECKPOINT_TIME_FRACTION", 1e9)
    fail_saves(monkeypatch, {5: KeyboardInterrupt()})
    assert run("-C", "interrupted", *command)[0] == 130
    assert not any("backbone" in key for key in load_file(f"interrupted/{MODEL}.checkpoint"))
    assert "Resuming" in run("-C", "interrupted", *command)[2]
    assert (MODEL / WEIGHTS_FILE).read_bytes() == ("interrupted" / MODEL / WEIGHTS_FILE).read_bytes()

    graph = load_predictor(Workspace(Path()), MODEL).backend
    pixels = np.asarray(draw_shapes(9, (250, 90))[0])
    expected, exported = TorchBackend(load_detector(MODEL, torch.device("cpu")))(pixels, 0), graph(pixels, 0)
    assert graph.tiling == ENCODER_TILING
    np.testing.assert_allclose(exported.sort_by_score().boxes[:5], expected.sort_by_score().boxes[:5], atol=0.05)


def test_it_labels_each_unlabelled_image_once_for_the_small_network(run, monkeypatch):
    teacher_kinds, label_image = [], pseudo_labeler._label_image

    def record_teacher(policy, image, predictor):
        teacher_kinds.append(predictor.card.training.recipe["detector"]["kind"])
        return label_image(policy, image, predictor)

    monkeypatch.setattr(pseudo_labeler, "_label_image", record_teacher)
    overrides = build_set_options(*TINY_OVERRIDES, "ssl.method.teacher=toy.yaml", "ssl.method.samples_per_labelling=1")
    code, _, err = run("train-ssl", "--recipe", "distil", "--steps", 10, *overrides)
    assert (code, teacher_kinds) == (0, ["large"] * 3), err
    rows = json.loads(run("runs", "--json")[1])
    assert [(row["recipe"], row["steps"]) for row in rows] == [("toy", 2), ("distil", 8)]
    assert ModelCard.read_file(Path(rows[1]["model"])).training.recipe["detector"]["kind"] == "dense"


@pytest.mark.parametrize(
    ("device_type", "overrides", "expected"),
    [
        ("cpu", [], (False, "cached_features")),
        ("cuda", [], (True, "supervised")),
        ("cuda", ["detector.train_encoder=false"], (False, "cached_features")),
    ],
)
def test_only_a_gpu_trains_the_encoder_by_default(device_type, overrides, expected):
    recipe = resolve_recipe(load_recipe("large", overrides), [], device_type)
    assert (recipe.detector.train_encoder, recipe.pretrain.method.kind) == expected


def test_a_missing_encoder_is_reported_before_training(run, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    code, _, err = run("train-ssl", "--recipe", "distil", *build_set_options(*TINY_OVERRIDES))
    assert (code, "is not cached" in err.splitlines()[-1], "%" in err) == (1, True, False)


def test_without_unlabelled_images_no_teacher_is_trained(run):
    assert run("-C", "labelled", "import", "photos")[0] == 0
    assert (
        run("-C", "labelled", "train-ssl", "--recipe", "distil", "--steps", 5, *build_set_options(*TINY_OVERRIDES))[0]
        == 0
    )
    assert [path.name for path in Path("labelled/runs").iterdir()] == ["001-ssl"]
