"""`train-ssl` reuses a pretrained model only if its own first stage would not have been longer."""

from pathlib import Path

import pytest
import torch

from densecount.core.reporting import Reporter
from densecount.engine.distributed import DistributedContext
from densecount.engine.training.budget import Budget
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.engine.training.reuse import find_reusable_model
from densecount.inference.card import ModelCard
from densecount.recipes.loading import load_recipe
from densecount.workflows import datasets
from densecount.workspace.runs import create_run
from densecount.workspace.settings import Workspace
from tests.shapes import TINY_OVERRIDES, build_set_options, write_shapes

SAVED_MODEL = Path(__file__).parents[1] / "format_1/runs/001-pretrain/model"
# 4 images of 4 crops each, in batches of 8, make a pretraining of 4 steps.
SHORT_RECIPE = build_set_options(*TINY_OVERRIDES, "pretrain.epochs=2", "pretrain.min_steps=1", "ssl.steps=1")


@pytest.fixture(autouse=True)
def imported(run):
    assert run("import", write_shapes(Path("photos"), range(4)))[0] == 0


@pytest.mark.parametrize(
    ("pretrain_options", "ssl_options", "is_reused"),
    [
        ([], [], True),
        (["--steps", 3], [], False),
        (["--steps", 3], ["--steps", 4], True),
        (["--steps", 3], ["--steps", 5], False),
    ],
)
def test_only_a_full_first_stage_is_reused(run, pretrain_options, ssl_options, is_reused):
    run("pretrain", *pretrain_options, *SHORT_RECIPE)
    code, _, err = run("train-ssl", *ssl_options, *SHORT_RECIPE)
    assert (code, "Starting from" in err, "Not reusing" in err) == (0, is_reused, not is_reused)
    assert Path("runs/002-pretrain").exists() != is_reused
    if is_reused and ssl_options:  # the second stage gets all of --steps
        assert ModelCard.read_file(Path("runs/002-ssl/model")).training.steps == ssl_options[1]
    assert is_reused or ("trained for 3 steps" in err and "stage has 4 steps" in err)


@pytest.mark.parametrize(
    ("steps", "seconds", "device", "is_reused"),
    [
        (400, 30, "cpu", False),
        (400, 61, "cpu", True),
        (400, 61, "cuda", False),
        (25, 61, "cpu", False),  # a trial with a slow start-up
        (599, 30, "cpu", False),
        (600, 30, "cpu", True),  # twice the recipe's length, where the stage would end early
    ],
)
def test_under_a_deadline_the_model_must_cover_its_time_or_its_step_limit(steps, seconds, device, is_reused):
    workspace, card = Workspace(Path()), ModelCard.read_file(SAVED_MODEL)
    recipe, data = load_recipe("dense", [*TINY_OVERRIDES, "pretrain.steps=300"]), datasets.load_training_data(workspace)
    plan = resolve_plan(
        TrainingRequest(recipe, data, budget=Budget(minutes=1.5)), DistributedContext(torch.device("cpu"))
    )
    fields = {"steps": steps, "seconds": seconds, "device": device, "fingerprint": plan.stages[0].fingerprint}
    model = create_run(workspace, "pretrain").model
    card.model_copy(update={"training": card.training.model_copy(update=fields)}).write_file(model)
    elapsed_seconds = plan.stages[0].length.end_seconds - 60
    assert find_reusable_model(plan, [model], elapsed_seconds, Reporter()) == (model if is_reused else None)
