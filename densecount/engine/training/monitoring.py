"""Progress reports and checkpoints while a stage's loop runs."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from densecount.core.reporting import Reporter
from densecount.engine.step_info import StepInfo
from densecount.engine.training.loop import DivergenceError
from densecount.engine.training.plan import PlannedStage
from densecount.engine.training.session import StageSession
from densecount.errors import UsageError
from densecount.recipes.schema import TEACHER_STAGE_NAMES

CHECKPOINT_SECONDS = 10
MAX_CHECKPOINT_TIME_FRACTION = 0.01
# The step rate is measured over this many steps or seconds, after a warm-up of as many steps or WARM_UP_SECONDS.
TIMED_STEPS, TIMED_SECONDS, WARM_UP_SECONDS = 30, 10, 20
LONG_STAGE_MINUTES = 60


def run_monitored_steps(
    session: StageSession,
    steps: Iterable[StepInfo],
    checkpoint_path: Path,
    on_checkpoint: Callable[[], None],
    reporter: Reporter,
) -> str | None:
    """After a divergence, restores the last checkpoint and returns the error's text. With no checkpoint, it raises."""
    stage, state, loop = session.stage, session.state, session.run_steps(steps)
    estimator = None if stage.length.is_timed else _DurationEstimator(stage, state.step_count, reporter)
    next_checkpoint_time = time.monotonic() + CHECKPOINT_SECONDS
    try:
        for results in loop:
            now, metrics = time.monotonic(), session.method.get_metrics()
            for step_info, losses in results:
                state.record_step(step_info, losses | metrics)
            if estimator and not session.method.is_warming_up():
                estimator.record_progress(state.step_count, now)
            if now >= next_checkpoint_time:
                state.save_checkpoint(checkpoint_path)
                on_checkpoint()
                saving_seconds = time.monotonic() - now
                next_checkpoint_time = now + max(CHECKPOINT_SECONDS, saving_seconds / MAX_CHECKPOINT_TIME_FRACTION)
            loss_terms = {f"loss/{name}": value for name, value in losses.items()}
            reporter.report_progress(stage.name, step_info.progress, loss_terms | metrics)
    except DivergenceError as error:
        if not checkpoint_path.exists():
            raise
        state.load_checkpoint(checkpoint_path)
        return str(error)
    except torch.OutOfMemoryError:
        fix = f"--set {stage.section}.batch={stage.batch_size // 2}" if stage.batch_size > 2 else "a smaller recipe"
        if stage.name in TEACHER_STAGE_NAMES:
            fix = f"a lower {stage.describe_setting('batch')}, or --recipe dense --set distillation=null"
        raise UsageError(f"the GPU has too little memory for batches of {stage.batch_size}; use {fix}") from None
    finally:
        reporter.finish_task(stage.name)
    return None


class _DurationEstimator:
    """Reports a stage's expected duration once. The warm-up holds a GPU's start-up and the first pseudo-labels."""

    def __init__(self, stage: PlannedStage, first_step: int, reporter: Reporter) -> None:
        self._stage, self._reporter = stage, reporter
        self._first_step, self._start_time = first_step, time.monotonic()
        self._is_warm = self._has_reported = False

    def record_progress(self, completed_steps: int, now: float) -> None:
        step_count, seconds = completed_steps - self._first_step, now - self._start_time
        if not self._is_warm:
            if step_count >= TIMED_STEPS or seconds > WARM_UP_SECONDS:
                self._first_step, self._start_time, self._is_warm = completed_steps, now, True
        elif not self._has_reported and (step_count >= TIMED_STEPS or seconds > TIMED_SECONDS):
            self._has_reported = True
            remaining_steps = (self._stage.length.step_limit or 0) - self._first_step
            self._report_duration(seconds / step_count * remaining_steps / 60)

    def _report_duration(self, minutes: float) -> None:
        self._reporter.report_message(f"The {self._stage.name} stage should take about {math.ceil(minutes):,} min.")
        if minutes > LONG_STAGE_MINUTES:
            is_dense = self._stage.recipe.detector.kind == "dense"
            self._reporter.report_message(
                f"Limit it with --minutes{'' if is_dense else ', or use the faster --recipe dense'}."
            )
