"""The commands on the simulated GPU. `test_simulated_device.py` runs this file in a process of its own."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from densecount.datasets.writing import write_labels
from densecount.engine import devices
from densecount.engine.methods.supervised import Supervised
from densecount.engine.models import example_backend, saving
from densecount.engine.models.torch_backend import TorchBackend
from densecount.engine.training import loop, monitoring, runner
from densecount.engine.training.state import TrainingState
from densecount.engine.transforms.feeds import device_crops
from densecount.inference.card import WEIGHTS_FILE
from densecount.rendering import render_scene
from densecount.rendering.sets import save_scene
from densecount.workflows.examples import load_example_model
from densecount.workspace.runs import list_runs
from densecount.workspace.settings import Workspace
from tests.cli.test_examples import assert_boxes_match, build_grid, draw_discs
from tests.cli.test_papers import get_toy_overrides
from tests.engine.toys import limit_target_rows
from tests.shapes import TINY_OVERRIDES, build_set_options
from tests.simulated.device import DEVICE, device_config, synchronisations, uploaded_bytes
from tests.simulated.graphs import install_simulated_graphs

# From the starter, the teacher has pseudo-boxes from its first step.
DENSE = build_set_options(
    *("detector.weights=starter", "empty_scenes=0", "feed.crop=64", "feed.object_size=30", "ssl.method.views=1"),
    *(
        f"{stage}.{setting}"
        for stage in ("pretrain", "ssl")
        for setting in ("batch=4", "optimiser.learning_rate=0.0002")
    ),
)


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Small rendered bundles, in `labelled/` and `unlabelled/`."""
    directory = tmp_path_factory.mktemp("bars")
    (directory / "unlabelled").mkdir()
    scenes = [render_scene(seed, "bars", (256, 192), is_natural=True) for seed in range(5)]
    labelled = [save_scene(scene, directory / f"{index}.jpg") for index, scene in enumerate(scenes[:2])]
    write_labels("coco", labelled, ("end",), directory / "labelled")
    for index, scene in enumerate(scenes[2:]):
        save_scene(scene, directory / "unlabelled" / f"{index}.jpg")
    return directory


@pytest.fixture(autouse=True)
def use_simulated_device(run, monkeypatch, bars, request):
    if "count" not in request.node.name:  # exporting each architecture would double the time of these cases
        monkeypatch.setattr(runner, "prepare_export", lambda *_, **__: None)
        monkeypatch.setattr(saving, "export_onnx", lambda *_: None)
    monkeypatch.setattr(devices, "choose_device", lambda name, _: torch.device("cpu") if name == "cpu" else DEVICE)
    monkeypatch.setitem(devices.PREFERRED_BATCH_SIZES, DEVICE.type, 32)
    set_precision(monkeypatch, torch.bfloat16)
    for name in "uninterrupted", "interrupted":
        assert run("-C", name, "import", bars / "labelled", "--unlabelled", bars / "unlabelled")[0] == 0


def set_precision(monkeypatch, dtype):
    monkeypatch.setattr(devices, "get_half_precision", lambda _: dtype)


def train_model(run, *arguments, workspace="uninterrupted"):
    code, _, err = run("-C", workspace, *arguments, "--device", "cuda")
    assert (code, "stopped early" in err) == (0, False), err
    weights = load_file(list_runs(Workspace(Path(workspace)))[-1].model / WEIGHTS_FILE)
    assert all(tensor.isfinite().all() for tensor in weights.values())
    return weights


def record_steps(monkeypatch):
    """A row for each step: its batch, and the synchronisations and the uploaded bytes since the step before."""
    steps, after_step = [], Supervised.finish_step

    def record_step(method, batch):
        after_step(method, batch)
        steps.append((batch, synchronisations.copy(), sum(uploaded_bytes)))
        synchronisations.clear()
        uploaded_bytes.clear()

    monkeypatch.setattr(Supervised, "finish_step", record_step)
    return steps


def test_the_device_records_synchronisations_and_mixed_devices():
    on_host, on_device = torch.ones(2), torch.ones(2, device=DEVICE)
    synchronisations.clear()
    on_host.to(DEVICE, non_blocking=True) + on_device
    assert not synchronisations
    on_host.to(DEVICE), torch.tensor([1], device=DEVICE), on_device.tolist(), on_device[on_device > 0]
    assert [wait[0] for wait in synchronisations] == ["blocking upload", "blocking upload", "_to_copy", "index"]
    with pytest.raises(RuntimeError, match="same device"):
        on_host + on_device


@pytest.mark.parametrize(("dtype", "is_resident"), [(torch.bfloat16, True), (torch.float16, False)])
def test_an_ordinary_step_of_the_default_recipe_never_synchronises(run, monkeypatch, dtype, is_resident):
    set_precision(monkeypatch, dtype)
    monkeypatch.setattr(loop, "STEPS_PER_LOSS_READ", 4)
    monkeypatch.setattr(monitoring, "CHECKPOINT_SECONDS", math.inf)
    monkeypatch.setattr(device_crops, "RESIDENT_MEMORY_FRACTION", 0.25 * is_resident)
    steps = record_steps(monkeypatch)
    train_model(run, "train-ssl", "--steps", 12, *DENSE, *build_set_options("pretrain_share=0.5"))
    # A stage's first step sets up and labels, and the losses are read before its fifth.
    assert [bool(step_synchronisations) for _, step_synchronisations, _ in steps] == [
        True,
        False,
        False,
        False,
        True,
        False,
    ] * 2, steps
    assert len(steps[4][1]) == 1
    last_batch, _, last_bytes = steps[-1]
    assert (last_batch.labelled_count, len(last_batch.targets)) == (2, 4)
    assert (last_bytes < 64 * 64 * 3) == is_resident


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_replayed_steps_equal_eager_ones_as_the_targets_grow_and_shrink(run, monkeypatch, dtype):
    set_precision(monkeypatch, dtype)
    limit_target_rows(monkeypatch, [1, 1, 1, 99, 99, 1, 2])
    command = "pretrain", "--steps", 7, *build_set_options(*TINY_OVERRIDES, "pretrain.batch=2")
    expected = train_model(run, *command)
    graphs = install_simulated_graphs(monkeypatch)
    torch.testing.assert_close(train_model(run, *command, workspace="interrupted"), expected, rtol=0, atol=1e-5)
    assert len(graphs) == 2


@pytest.mark.parametrize(("recipe", "dtype"), [("dense", torch.float16), ("dual-consistency", torch.bfloat16)])
def test_a_resumed_run_ends_with_the_same_model(run, monkeypatch, recipe, dtype):
    set_precision(monkeypatch, dtype)
    monkeypatch.setattr(loop, "STEPS_PER_LOSS_READ", 1)
    monkeypatch.setattr(monitoring, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(monitoring, "MAX_CHECKPOINT_TIME_FRACTION", math.inf)
    settings = DENSE if recipe == "dense" else get_toy_overrides(recipe)
    command = "train-ssl", "--recipe", recipe, "--steps", 4, *settings, *build_set_options("pretrain_share=0.25")
    expected, save = train_model(run, *command), TrainingState.save_checkpoint

    def save_and_stop(state, path):
        save(state, path)
        if state.step_count == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrainingState, "save_checkpoint", save_and_stop)
        assert run("-C", "interrupted", *command, "--device", "cuda")[0] == 130
    torch.testing.assert_close(train_model(run, *command, workspace="interrupted"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", ["dense", "faster-rcnn-r50"])
def test_a_step_that_overflows_float16_changes_no_weight(run, monkeypatch, recipe):
    set_precision(monkeypatch, torch.float16)
    monkeypatch.setattr(torch, "GradScaler", partial(torch.GradScaler, init_scale=2.0**40, backoff_factor=2.0**-32))
    weights, before_step = [], Supervised.prepare_step

    def record_weights(method, step_info):
        before_step(method, step_info)
        weights.append(torch.cat([weight.detach().cpu().flatten() for weight in method.student.parameters()]))

    monkeypatch.setattr(Supervised, "prepare_step", record_weights)
    settings = (
        build_set_options(*TINY_OVERRIDES, "pretrain.batch=2") if recipe == "dense" else get_toy_overrides(recipe)
    )
    train_model(run, "pretrain", "--recipe", recipe, "--steps", 3, *settings)
    assert [torch.equal(weights[0], later) for later in weights[1:]] == [True, False]


@pytest.mark.parametrize("recipe", ["stac", "sess", "csd", "csd-rfcn", "retinanet-r50"])
def test_the_papers_recipes_keep_their_tensors_on_the_device(run, recipe):
    train_model(run, "train-ssl", "--recipe", recipe, "--steps", 2, *get_toy_overrides(recipe))


def test_the_default_recipe_trains_within_the_limits_of_mps(run, monkeypatch):
    set_precision(monkeypatch, torch.float16)
    monkeypatch.setattr(device_config, "is_mps", True)
    train_model(run, "train-ssl", "--steps", 2, *DENSE)


def test_counts_and_scores_equal_the_cpus_and_come_from_batches(run, monkeypatch, bars):
    monkeypatch.setattr(device_config, "is_mps", True)
    train_model(run, "pretrain", "--steps", 1, *DENSE)
    Path("broken.jpg").write_text("not a photo")
    batch_sizes, predict_batch = [], TorchBackend.predict_batch

    def record_batch(backend, images, min_score):
        batch_sizes.append(len(images))
        return predict_batch(backend, images, min_score)

    def get_results(device):
        options = "--json", "--device", device
        lines = run("-C", "uninterrupted", "count", bars / "unlabelled", "broken.jpg", *options)[1].splitlines()
        scores = json.loads(run("-C", "uninterrupted", "eval", bars / "labelled", *options)[1])
        return [json.loads(line).get("count") for line in lines], scores["MAE"], round(scores["AP"])

    monkeypatch.setattr(TorchBackend, "predict_batch", record_batch)
    counts, *_ = on_device = get_results("cuda")
    assert on_device == get_results("cpu")
    assert (min(counts[:3]) > 0, counts[3]) == (True, None)
    assert batch_sizes[0] == 3


def test_examples_are_matched_on_the_device(pretrained_encoder, monkeypatch):
    monkeypatch.setattr(
        example_backend, "get_half_precision", lambda device: torch.float16 if device == DEVICE else None
    )
    grid = build_grid(2, 2)
    first, second = (np.array(draw_discs((96, 96), ("red", boxes))) for boxes in (grid, grid[:3]))
    assert_boxes_match(load_example_model(first, grid[:3], device="cuda").count(second).boxes, grid[:3])


def test_the_large_network_trains_its_encoder_on_the_device(run):
    overrides = build_set_options("detector.weights=none", "feed.crop=64", "pretrain.batch=2")
    train_model(run, "pretrain", "--recipe", "large", "--steps", 4, *overrides)
    recipe = json.loads(Path("uninterrupted/runs/001-pretrain/model/card.json").read_text())["training"]["recipe"]
    assert (recipe["detector"]["train_encoder"], recipe["pretrain"]["method"]["kind"]) == (True, "supervised")
