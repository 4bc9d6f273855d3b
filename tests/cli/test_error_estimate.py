"""The last lines of a `train-ssl` without a trial: the count error, and the effect of the unlabelled photos."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from densecount.engine.methods import pseudo_labeler
from densecount.engine.training.budget import Budget
from densecount.engine.training.model_choice import NO_ESTIMATE_EXPLANATION
from densecount.inference.card import ModelCard
from densecount.workflows import datasets, training
from densecount.workspace.settings import Workspace
from tests.shapes import SIDE, TINY_OVERRIDES, build_set_options, draw_shapes, write_shapes

OVERRIDES = *TINY_OVERRIDES, "feed.colour=0.3", "pretrain.optimiser.learning_rate=0.01"
PRETRAIN_STEPS = 150


@pytest.fixture(scope="module")
def pretrained_model(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("pretrained"))
    datasets.import_images(workspace, write_shapes(workspace.root / "photos", range(4)))
    training.train_workspace_model(
        workspace, "pretrain", overrides=OVERRIDES, budget=Budget(steps=PRETRAIN_STEPS), device="cpu"
    )
    return workspace.get_current_model()


@pytest.fixture
def train_ssl(run, pretrained_model):
    """Returns the output and the new model's card. The command reuses `pretrained_model`."""
    shutil.copytree(pretrained_model, "runs/001-pretrain/model")
    assert run("import", write_shapes(Path("photos"), range(4)))[0] == 0

    def train_ssl():
        code, _, err = run("train-ssl", "--steps", 14, *build_set_options(*OVERRIDES))
        assert (code, "Starting from" in err) == (0, True), err
        return err, ModelCard.read_file(Path("runs/002-ssl/model"))

    return train_ssl


def count_objects(run, model, paths):
    return [json.loads(line)["count"] for line in run("count", *paths, "--model", model, "--json")[1].splitlines()]


def test_the_unseen_photos_get_no_pseudo_labels_and_give_the_estimate(run, train_ssl, monkeypatch):
    assert run("import", "--unlabelled", write_shapes(Path("more"), range(10, 22)))[0] == 0
    labelled_names, label_image = set(), pseudo_labeler._label_image
    monkeypatch.setattr(
        pseudo_labeler, "_label_image", lambda *each: labelled_names.add(each[1].path.name) or label_image(*each)
    )
    err, card = train_ssl()
    unseen_paths = [path for path in Path("more").glob("*.png") if path.name not in labelled_names]
    estimate = card.training.estimate
    assert (len(unseen_paths), estimate.unseen_photos, estimate.rejected_photos) == (3, 3, 0)
    assert card.training.threshold_chosen_on == "4 training and 3 unseen photos"
    initial_counts, counts = (count_objects(run, f"runs/{n}/model", unseen_paths) for n in ("001-pretrain", "002-ssl"))
    difference = sum(abs(initial_count - count) for initial_count, count in zip(initial_counts, counts, strict=True))
    assert estimate.count_change_percent == round(100 * difference / sum(counts), 1)
    assert "its scores on 3 unlabelled photos that it did not train on." in err
    assert f"changed such counts by about {estimate.count_change_percent:.1f}%" in err


def test_an_unseen_photo_of_something_else_is_reported_and_left_out(run, train_ssl):
    directory = write_shapes(Path("more"), range(10, 22))
    (directory / "annotations.json").unlink()
    Image.new("RGB", (SIDE, SIDE), "grey").save(directory / "16.png")
    assert run("import", "--unlabelled", directory)[0] == 0
    err, card = train_ssl()
    assert (card.training.estimate.unseen_photos, card.training.estimate.rejected_photos) == (2, 1)
    assert "few confident objects in 1 of 3 unlabelled photos" in err


def test_without_unseen_photos_the_training_error_is_not_reported(run, train_ssl):
    assert run("import", "--unlabelled", write_shapes(Path("more"), range(10, 17)))[0] == 0
    err, card = train_ssl()
    assert (card.training.estimate, NO_ESTIMATE_EXPLANATION in err) == (None, True)


def test_validation_photos_give_the_measured_error_and_the_gain(run):
    write_shapes(Path("set/train"), range(4))
    write_shapes(Path("set/val"), range(30, 40))
    assert run("import", "set", "--unlabelled", write_shapes(Path("more"), range(10, 18)))[0] == 0
    code, _, err = run("train-ssl", "--steps", 60, *build_set_options(*OVERRIDES))
    initial, final = (ModelCard.read_file(Path(f"runs/{n}/model")).training for n in ("001-pretrain", "002-ssl"))
    assert (code, final.threshold_chosen_on, final.estimate.unseen_photos) == (0, "10 validation photos", 0), err
    paths = [f"set/val/{seed}.png" for seed in range(30, 40)]
    true_counts = [len(draw_shapes(seed)[1]) for seed in range(30, 40)]
    error = sum(
        abs(count - true_count)
        for count, true_count in zip(count_objects(run, "runs/002-ssl/model", paths), true_counts, strict=True)
    )
    assert f"count error is {100 * error / sum(true_counts):.1f}% on the validation photos" in err
    assert f"added {final.calibration_AP - initial.calibration_AP:+.1f} AP there" in err
