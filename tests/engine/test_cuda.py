"""What the simulated device cannot show. These tests need a CUDA GPU."""

from dataclasses import replace

import pytest
import torch
from torch.distributed import get_backend

from densecount.core.dataset import TrainingData
from densecount.engine.distributed import DistributedContext
from densecount.engine.training import loop, process_group
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.engine.training.session import StageSession
from densecount.engine.training.steps import generate_steps
from densecount.engine.training.training_set import TrainingSet
from densecount.recipes.loading import load_recipe
from densecount.workflows.datasets import read_labelled_dataset
from tests.engine.toys import limit_target_rows
from tests.shapes import TINY_OVERRIDES, write_shapes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def start_training(tmp_path):
    dataset = read_labelled_dataset(write_shapes(tmp_path / "photos", range(4)))
    data, recipe = (
        TrainingData(classes=dataset.classes, labelled=dataset.labelled),
        load_recipe("dense", TINY_OVERRIDES),
    )

    def start_training(step_count, precision, context=DistributedContext(torch.device("cuda"))):
        plan = resolve_plan(TrainingRequest(recipe, data, "pretrain"), context)
        stage = replace(plan.stages[0], precision=precision)
        return StageSession(plan, stage, TrainingSet(stage.recipe, data)).run_steps(generate_steps(step_count))

    return start_training


def get_total_losses(reads):
    return [sum(step.losses.values()) for results in reads for step in results]


def test_replayed_steps_equal_eager_ones_as_the_targets_grow_and_shrink(start_training, monkeypatch):
    row_counts = [1, 1, 2, 1, 99, 3, 99, 1]
    limit_target_rows(monkeypatch, row_counts)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    replayed = get_total_losses(start_training(len(row_counts), None))
    monkeypatch.setattr(loop, "GraphedStep", lambda run_step, _: run_step)
    assert replayed == pytest.approx(get_total_losses(start_training(len(row_counts), None)), rel=0.01)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_only_reading_the_losses_synchronises(start_training, precision):
    reads = start_training(3 * loop.STEPS_PER_LOSS_READ, precision)
    first = get_total_losses([next(reads), next(reads)])
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="called a synchronizing") as warnings:
            last = get_total_losses(reads)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(warnings) == 1, [(warning.filename, warning.lineno) for warning in warnings]
    assert last[-1] < 0.7 * first[0]


def test_ddp_runs_over_nccl_beside_the_control_group(start_training, tmp_path):
    """One GPU holds only one NCCL rank, so the group has one rank that behaves as if it had a peer."""
    with process_group._join_process_group(torch.device("cuda"), 0, 0, 1, (tmp_path / "store").as_uri()) as context:
        assert (get_backend(), get_backend(context.control_group)) == ("nccl", "gloo")
        losses = get_total_losses(start_training(40, torch.bfloat16, replace(context, world_size=2)))
    assert len(losses) == 40
    assert losses[-1] < losses[0]
