"""Time estimates from trial runs, for a deadline and for a comparison of many plans."""

import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from densecount.core.files import STAGING_PREFIX
from densecount.engine import devices
from densecount.engine.models.export import prepare_export
from densecount.engine.models.saving import save_model
from densecount.engine.step_info import StepInfo
from densecount.engine.training.loop import DivergenceError
from densecount.engine.training.plan import PlannedStage, TrainingPlan
from densecount.engine.training.session import StageSession
from densecount.engine.training.training_set import TrainingSet

OUT_OF_MEMORY_FIX = "close other programs on it, or use a smaller recipe or --device cpu"
ASSUMED_SAVING_SECONDS = 1  # on a GPU, where a trial save would wait for the background export
ASSUMED_QUANTISATION_SECONDS = 4
TRIAL_WARM_UP_STEPS = 3
MAX_TRIAL_STEPS, MAX_TRIAL_SECONDS = 25, 3
# A method labels or decodes so few images during the warm-up, as it does all of them early in a real stage.
TRIAL_UNLABELLED_COUNT = 2


@dataclass(frozen=True)
class StageTiming:
    step_seconds: float
    overhead_seconds: float  # to build the detector, warm up, calibrate and save
    image_seconds: float  # to detect in one image, at a known scale


def estimate_finalisation_seconds(session: StageSession, run_directory: Path) -> float:
    """The time to calibrate and save. The trial save is in `run_directory`, so a full disk fails before training."""
    saving_seconds: float = ASSUMED_SAVING_SECONDS
    if session.plan.distributed.device.type == "cpu":
        start_time = time.monotonic()
        run_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=run_directory) as directory:
            save_model(session.method.get_trained_detector(), session.card, Path(directory) / "model")
        saving_seconds = time.monotonic() - start_time
    saving_seconds += ASSUMED_QUANTISATION_SECONDS * session.plan.is_quantised(session.stage)
    return saving_seconds + session.create_calibrator().measure_timing().total_seconds


@devices.translate_memory_errors(OUT_OF_MEMORY_FIX)
def measure_stage_timing(plan: TrainingPlan, stage: PlannedStage) -> StageTiming:
    """Times a few steps from the recipe's initial weights, and discards the result."""
    start_time = time.monotonic()
    stage = replace(stage, data=replace(stage.data, unlabelled=stage.sampled_unlabelled[:TRIAL_UNLABELLED_COUNT]))
    session = StageSession(plan, stage, TrainingSet(stage.recipe, plan.request.data))
    timed_limit = max(1, min(MAX_TRIAL_STEPS, (stage.length.step_limit or 0) // 10))
    # A GPU returns its results in groups of steps, and the whole of the first group is warm-up.
    step_limit = 2 * MAX_TRIAL_STEPS if timed_limit == MAX_TRIAL_STEPS else TRIAL_WARM_UP_STEPS + timed_limit
    loop = session.run_steps(StepInfo(step, 0) for step in range(step_limit))
    step_count, warm_up_count = 0, 0
    timing_start = time.monotonic()
    with suppress(DivergenceError):  # the real stage has other initial weights, and reports its own divergence
        for results in loop:
            step_count += len(results)
            if not warm_up_count and TRIAL_WARM_UP_STEPS <= step_count < step_limit:
                warm_up_count, timing_start = step_count, time.monotonic()
            elif warm_up_count and time.monotonic() - timing_start > MAX_TRIAL_SECONDS:
                break
    step_seconds = (time.monotonic() - timing_start) / max(1, step_count - warm_up_count)
    setup_seconds = max(0, timing_start - start_time - warm_up_count * step_seconds)
    prepare_export(session.method.student, background=False)  # cached, so the real stages do not repeat it
    calibration = session.create_calibrator().measure_timing()
    overhead_seconds = setup_seconds + calibration.total_seconds + ASSUMED_SAVING_SECONDS
    return StageTiming(step_seconds, overhead_seconds, calibration.image_seconds)
