"""The rule for reusing an earlier model in place of a plan's leading stages."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from densecount.core.reporting import Reporter
from densecount.engine.training.plan import PlannedStage, TrainingPlan
from densecount.errors import DensecountError
from densecount.inference.card import ModelCard, TrainingProvenance


def find_reusable_model(
    plan: TrainingPlan, models: Sequence[Path], elapsed_seconds: float, reporter: Reporter
) -> Path | None:
    """A model replaces a leading `pretrain` stage if it has the stage's fingerprint, and trained as long.

    The model with the most steps wins. A model that is too short is reported.
    """
    stage, *later_stages = plan.stages
    if stage.name != "pretrain" or not later_stages:
        return None
    candidates = {
        model: provenance
        for model, provenance in sorted(_read_provenances(models).items(), key=lambda item: -item[1].steps)
        if (provenance.stage, provenance.fingerprint) == (stage.name, stage.fingerprint)
    }
    end_seconds = stage.length.end_seconds
    planned_seconds = None if end_seconds is None else end_seconds - elapsed_seconds
    for model, provenance in candidates.items():
        if _is_long_enough(provenance, stage, planned_seconds, plan.distributed.device.type):
            return model
    if candidates:
        model, provenance = next(iter(candidates.items()))
        time_limit = "" if planned_seconds is None else f" or {max(planned_seconds, 0):,.0f} s"
        reporter.report_message(
            f"Not reusing {model}: it trained for {provenance.steps:,} steps in {provenance.seconds:,.0f} s, "
            f"and this {stage.name} stage has {stage.length.step_limit:,} steps{time_limit}."
        )
    return None


def _is_long_enough(
    provenance: TrainingProvenance, stage: PlannedStage, planned_seconds: float | None, device_type: str
) -> bool:
    if stage.length.step_limit is not None and provenance.steps >= stage.length.step_limit:
        return True
    # `seconds` includes the start-up, which dominates a short run, so it counts only from `min_steps`.
    is_comparable = provenance.device == device_type and provenance.steps >= stage.config.min_steps
    return is_comparable and planned_seconds is not None and provenance.seconds >= planned_seconds


def _read_provenances(models: Sequence[Path]) -> dict[Path, TrainingProvenance]:
    provenances = {}
    for model in models:
        with suppress(DensecountError):  # an unfinished or damaged run is not a candidate
            if provenance := ModelCard.read_file(model).training:
                provenances[model] = provenance
    return provenances
