"""The only training loop."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from densecount.core.dataset import LabelledImage
from densecount.engine.devices import enable_autocast
from densecount.engine.distributed import DistributedContext
from densecount.engine.models.detectors.base import Losses
from densecount.engine.step_info import StepInfo
from densecount.engine.training.cuda_graphs import GraphedStep, supports_graphs
from densecount.engine.training.optimisers import compute_learning_rate, set_learning_rate
from densecount.engine.training.state import TrainingState
from densecount.engine.transfers import has_own_memory
from densecount.engine.transforms.batches import Batch, BatchSampler
from densecount.recipes.schema import OptimiserConfig

# Reading a loss synchronises with the GPU. This also limits how many steps the host queues ahead of it.
STEPS_PER_LOSS_READ = 25


class DivergenceError(Exception):
    """A loss is not finite."""


class StepResult(NamedTuple):
    step_info: StepInfo
    losses: dict[str, float]


def run_training_loop(
    state: TrainingState,
    labelled: Sequence[LabelledImage],
    batch_sampler: BatchSampler,
    config: OptimiserConfig,
    steps: Iterable[StepInfo],
    precision: torch.dtype | None,
) -> Iterator[list[StepResult]]:
    """Train the method's student. Each yield has the steps since the previous one, and `state` is at their end."""
    method, distributed, device = state.method, batch_sampler.distributed, batch_sampler.distributed.device
    is_static = method.has_static_forward and method.student.has_static_loss and batch_sampler.feed.has_fixed_size
    run_step = _create_step(state, distributed.wrap_module(method.train(), is_static), config, device, precision)
    if is_static and supports_graphs(device) and distributed.world_size == 1:
        run_step = GraphedStep(run_step, state.optimiser)
    # A step that is not static synchronises with the device in any case.
    steps_per_read = STEPS_PER_LOSS_READ if is_static and has_own_memory(device) else 1
    pending: list[tuple[StepInfo, Tensor]] = []
    for step_info in distributed.broadcast_steps(steps):
        method.prepare_step(step_info)
        batch = method.sample_batch(batch_sampler, labelled, step_info)
        set_learning_rate(state.optimiser, compute_learning_rate(config, step_info.progress))
        losses = run_step(batch)
        method.finish_step(batch)
        pending.append((step_info, torch.stack(list(losses.values()))))
        if len(pending) == steps_per_read:
            yield _read_losses(pending, list(losses), distributed)
            pending = []
    if pending:
        yield _read_losses(pending, list(losses), distributed)


def _create_step(
    state: TrainingState,
    compute_losses: Callable[[Batch], Losses],
    config: OptimiserConfig,
    device: torch.device,
    precision: torch.dtype | None,
) -> Callable[[Batch], Losses]:
    parameters = [parameter for parameter in state.method.student.parameters() if parameter.requires_grad]

    def run_step(batch: Batch) -> Losses:
        state.optimiser.zero_grad()
        with enable_autocast(device, precision):
            losses = compute_losses(batch)
        state.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        state.scaler.unscale_(state.optimiser)
        if config.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(parameters, config.max_gradient_norm)
        state.scaler.step(state.optimiser)
        state.scaler.update()
        return {name: loss.detach() for name, loss in losses.items()}

    return run_step


def _read_losses(
    pending: Sequence[tuple[StepInfo, Tensor]], names: Sequence[str], distributed: DistributedContext
) -> list[StepResult]:
    rows = distributed.reduce_mean(torch.stack([losses for _, losses in pending])).tolist()
    results = [
        StepResult(step_info, dict(zip(names, row, strict=True)))
        for (step_info, _), row in zip(pending, rows, strict=True)
    ]
    for step_info, losses in results:
        if not all(map(math.isfinite, losses.values())):
            raise DivergenceError(f"the loss is not finite at step {step_info.step + 1}")
    return results
