import json
from pathlib import Path

import numpy as np
import pytest
import torch

from densecount.core.overlaps import match_boxes
from densecount.engine.models.saving import load_detector
from densecount.engine.models.torch_backend import TorchBackend
from densecount.engine.training.budget import Budget
from densecount.inference.card import WEIGHTS_FILE, ModelCard
from densecount.workflows import datasets, training
from densecount.workflows.cross_validation import split_folds
from densecount.workflows.models import load_predictor
from densecount.workspace.settings import Workspace
from tests.shapes import TINY_OVERRIDES, build_set_options, draw_shapes, write_shapes


@pytest.fixture(scope="session")  # a worker that returns to this module must not train again
def trained(tmp_path_factory):
    """A workspace whose model learnt two classes from 4 labelled and 8 unlabelled images."""
    root = tmp_path_factory.mktemp("trained")
    workspace = Workspace(root)
    labelled, unlabelled, test = (write_shapes(root / str(n), range(n, n + k)) for n, k in ((0, 4), (10, 8), (20, 5)))
    datasets.import_images(workspace, labelled, unlabelled=unlabelled, test=test)
    overrides = [*TINY_OVERRIDES, "pretrain_share=0.7", "feed.colour=0.3", "pretrain.optimiser.learning_rate=0.01"]
    training.train_workspace_model(workspace, "ssl", overrides=overrides, budget=Budget(steps=300), device="cpu")
    return workspace


@pytest.fixture
def imported(run):
    assert run("import", write_shapes(Path("photos"), range(4)))[0] == 0


def test_two_classes_are_learnt_from_labels_and_pseudo_boxes(run, trained):
    metrics = json.loads(run("-C", trained.root, "eval", "--json")[1])
    assert min(row["AP50"] for row in metrics["per_class"].values()) > 90
    assert metrics["MAE"] <= 0.4
    provenance = ModelCard.read_file(trained.get_current_model()).training
    assert (provenance.stage, provenance.unlabelled, provenance.scored_network) == ("ssl", 8, "teacher")
    assert 5 < provenance.history[-1]["pseudo-boxes/photo"] < 9


@pytest.mark.parametrize("size", [(128, 128), (333, 91), (90, 517), (1700, 1300)])
def test_onnx_and_torch_return_the_same_detections(trained, size):
    image, rows = draw_shapes(99, size)
    model = trained.runs_directory / "001-pretrain" / "model"  # only the last stage's graph is quantised
    from_onnx = load_predictor(trained, model, device="cpu").backend(np.array(image), 0.3)
    from_torch = TorchBackend(load_detector(model, torch.device("cpu")))(np.array(image), 0.3)
    onnx_indices, torch_indices = match_boxes(from_onnx.boxes, from_torch.boxes, 0.9)
    assert len(from_onnx) == len(from_torch) == len(torch_indices) > 0.9 * len(rows)
    from_onnx, from_torch = from_onnx[onnx_indices], from_torch[torch_indices]
    np.testing.assert_allclose(from_onnx.boxes, from_torch.boxes, atol=0.01)
    np.testing.assert_allclose(from_onnx.scores, from_torch.scores, atol=1e-4)
    np.testing.assert_array_equal(from_onnx.classes, from_torch.classes)


def test_hidden_and_test_labels_do_not_change_the_model(run):
    def train_model(name, corrupted_names):
        for split, seeds in {"train": range(6), "valid": range(6, 8), "test": range(8, 10)}.items():
            labels = write_shapes(Path(f"{name} photos", split), seeds) / "annotations.json"
            document = json.loads(labels.read_text())
            for box in document["annotations"]:
                if document["images"][box["image_id"]]["file_name"] in corrupted_names:
                    box["bbox"][2:] = [9, 9]
            labels.write_text(json.dumps(document))
        for command in (
            ("import", f"{name} photos"),
            ("split", "--ratio", 0.34),
            ("train-ssl", "--steps", 6, *build_set_options(*TINY_OVERRIDES)),
        ):
            assert run("-C", name, *command)[0] == 0
        directory = Workspace(Path(name)).get_current_model()
        return (directory / WEIGHTS_FILE).read_bytes(), ModelCard.read_file(directory).threshold

    clean = train_model("clean", ())
    kept = {image.path.name for image in datasets.load_training_data(Workspace(Path("clean"))).labelled}
    assert train_model("hidden corrupted", {f"{n}.png" for n in range(10)} - kept) == clean
    assert train_model("kept corrupted", kept) != clean


def test_train_ssl_reuses_only_a_matching_pretrained_model(run, imported):
    assert run("pretrain", "--steps", 2, "--out", "mine", *build_set_options(*TINY_OVERRIDES))[0] == 0
    assert Workspace(Path()).get_current_model() == Path("mine").resolve()
    assert "Starting from" in run("train-ssl", "--steps", 2, *build_set_options(*TINY_OVERRIDES))[2]
    run("split", "--ratio", 0.5)
    assert "Starting from" not in run("train-ssl", "--steps", 2, *build_set_options(*TINY_OVERRIDES))[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (build_set_options("ssl.optimiser.learnig_rate=1"), "did you mean 'learning_rate'"),
        (build_set_options("detector.chanels=1"), "did you mean 'channels'"),
        (build_set_options("ssl.method.kind=magic"), "pseudo_boxes"),
        (["--recipe", "gone.yaml"], "no recipe 'gone.yaml'"),
        (["--minutes", 1, "--steps", 1], "give only one"),
        (["--minutes", 0.001, *build_set_options(*TINY_OVERRIDES)], "too short"),
        (["--out", "photos"], "already exists"),
        (["--device", "cuda"], "Use --device cpu"),
    ],
)
def test_invalid_options_give_a_one_line_error(run, imported, monkeypatch, arguments, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    code, out, err = run("train-ssl", *arguments)
    assert (code, out) == (2, "")
    assert err.splitlines()[-1].startswith("Error: ")
    assert cause in err.splitlines()[-1]


def test_cross_validation_scores_each_image_once_with_a_model_that_did_not_train_on_it(run, imported):
    Path("more").mkdir()
    draw_shapes(0)[0].resize((100, 100)).save("more/small copy.png")
    run("import", "--unlabelled", "more")
    workspace = Workspace(Path())
    for fold_data, (held_out,) in split_folds(datasets.load_training_data(workspace), 4):
        assert held_out.path not in [image.path for image in fold_data.labelled]
        assert (len(fold_data.labelled), len(fold_data.unlabelled)) == (3, held_out.path.name != "0.png")
    run("pretrain", "--steps", 1, *build_set_options(*TINY_OVERRIDES))
    current = workspace.get_current_model()
    metrics = json.loads(run("eval", "--cross-validate", "--folds", 2, "--steps", 2, "--json")[1])
    assert (metrics["photos"], [fold["photos"] for fold in metrics["folds"]]) == (4, [2, 2])
    fold_errors = [fold["MAE"] for fold in metrics["folds"]]
    assert metrics["MAE"] == pytest.approx(np.mean(fold_errors))
    assert metrics["spread"]["MAE"] == pytest.approx(np.std(fold_errors, ddof=1), abs=0.01)
    assert workspace.get_current_model() == current


def test_pretraining_names_a_partly_labelled_image(run, trained):
    labels = write_shapes(Path("photos"), [0, 1, 2, 3]) / "annotations.json"
    document = json.loads(labels.read_text())
    last = next(n for n, box in enumerate(document["annotations"]) if box["image_id"] == 3)
    labels.write_text(json.dumps(document | {"annotations": document["annotations"][: last + 1]}))
    run("import", "photos")
    err = run(
        "pretrain", "--steps", 2, *build_set_options(*TINY_OVERRIDES, f"detector.weights={trained.get_current_model()}")
    )[2]
    assert [Path(line.split()[0]).name for line in err.splitlines() if "partly labelled" in line] == ["3.png"]


def test_suggest_writes_drafts_for_unlabelled_images(run, trained):
    code, out, _ = run("-C", trained.root, "suggest", "-n", 3, "--out", "drafts")
    suggested_paths = {Path(line.partition(": ")[0]) for line in out.splitlines()}
    assert (code, len(suggested_paths), {path.parent.name for path in suggested_paths}) == (0, 3, {"10"})
    drafts = datasets.read_labelled_dataset(Path("drafts")).labelled
    assert {image.path.name for image in drafts} == {path.name for path in suggested_paths}
    assert all(abs(len(image.labels) - len(draw_shapes(int(image.path.stem))[1])) <= 1 for image in drafts)


def test_a_trial_runs_pretraining_is_not_reused_for_a_longer_one(run, imported):
    errors = [run("train-ssl", "--steps", steps, *build_set_options(*TINY_OVERRIDES))[2] for steps in (2, 48)]
    assert "Starting from" not in errors[1]


def test_an_image_changed_since_its_import_fails_before_training(run, imported):
    draw_shapes(50)[0].save("photos/0.png")
    code, _, err = run("pretrain", *build_set_options(*TINY_OVERRIDES))
    assert (code, "0.png: the file has changed" in err, Path("runs").exists()) == (1, True, False)


def test_an_unwritable_output_directory_fails_before_training(run, imported):
    assert (run("pretrain", "--out", "photos/0.png/model")[0], Path("runs").exists()) == (1, False)


def test_with_no_labels_there_is_nothing_to_split_or_convert(run):
    run("import", "--unlabelled", write_shapes(Path("photos"), [0]))
    assert run("split", "--ratio", 0.5)[0] == run("convert", "--to", "voc", "--out", "out")[0] == 2


def test_truncation_is_not_reported_if_the_frame_also_cuts_the_labelled_objects(run, trained):
    labels = write_shapes(Path("photos"), range(4)) / "annotations.json"
    document = json.loads(labels.read_text())
    cut = [document["annotations"][0] | {"id": 100 + n, "image_id": n, "bbox": [0, 110, 9, 18]} for n in range(4)]
    labels.write_text(json.dumps(document | {"annotations": document["annotations"] + cut}))
    draw_shapes(0, (400, 400))[0].crop((12, 12, 140, 140)).save("cut.png")
    run("import", "photos")
    run(
        "pretrain", "--steps", 1, *build_set_options(*TINY_OVERRIDES, f"detector.weights={trained.get_current_model()}")
    )
    outputs = [run("count", "cut.png", *model)[1] for model in (["--model", trained.get_current_model()], [])]
    assert ["the frame cuts" in out for out in outputs] == [True, False]
