"""The stage runner, which executes a plan for every command that trains."""

import math
import shutil
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from densecount.core.reporting import Reporter
from densecount.engine import devices
from densecount.engine.components import resolve_component
from densecount.engine.distributed import DistributedContext
from densecount.engine.models.detectors.kinds import DETECTORS
from densecount.engine.models.export import prepare_export
from densecount.engine.models.saving import find_initial_model, save_model
from densecount.engine.step_info import StepInfo
from densecount.engine.training.collapse import detect_training_collapse
from densecount.engine.training.loop import DivergenceError
from densecount.engine.training.model_choice import choose_model, describe_result, is_large_network_the_teacher
from densecount.engine.training.monitoring import run_monitored_steps
from densecount.engine.training.plan import PlannedStage, TrainingPlan, TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.engine.training.reuse import find_reusable_model
from densecount.engine.training.session import StageSession, load_torch_predictor
from densecount.engine.training.steps import generate_steps, generate_timed_steps
from densecount.engine.training.stores import StageStore, get_checkpoint_path
from densecount.engine.training.timing import (
    ASSUMED_QUANTISATION_SECONDS,
    ASSUMED_SAVING_SECONDS,
    OUT_OF_MEMORY_FIX,
    estimate_finalisation_seconds,
)
from densecount.engine.training.training_set import TrainingSet
from densecount.errors import EncoderUnavailableError, TrainingError, UsageError
from densecount.inference.card import TrainingProvenance
from densecount.inference.training_images import TrainingImages, collect_training_images
from densecount.recipes.schema import TEACHER_STAGE_NAMES
from densecount.workspace.index import Entry

FINALISATION_MARGIN = 1.5  # a factor on the estimated time to calibrate and save


class StageFailed(TrainingError):
    def __init__(self, stage: PlannedStage, cause: str, previous_model: Path | None) -> None:
        super().__init__(f"Training failed: {cause}. Lower {stage.describe_setting('optimiser.learning_rate')}.")
        self.previous_model = previous_model  # of the stage before, if there is one


class StageRunner:
    def __init__(self, plan: TrainingPlan, reporter: Reporter = Reporter(), entries: Sequence[Entry] = ()) -> None:
        """The hashes in the index's `entries` save decoding each image to list it in the model."""
        self._plan, self._reporter, self._entries = plan, reporter, entries
        self._training_set: TrainingSet | None = None
        self._teacher_export_seconds = 0.0
        self.explanation: Sequence[str] = ()  # what `run_plan` chose, and why

    def run_plan(self, store: StageStore) -> Path:
        """On rank 0, run each stage that is neither complete nor reused. Returns the resulting model."""
        plan = self._plan
        if not store.reused_model:
            elapsed_seconds = time.monotonic() - store.start_time
            store.reused_model = find_reusable_model(plan, store.list_earlier_models(), elapsed_seconds, self._reporter)
        if model := store.reused_model:
            plan = plan.skip_pretraining()
            self._reporter.report_message(f"Starting from {model}, trained on the same labels with the same recipe.")
        models = {"pretrain": model} if model else {}
        if plan.distillation_stages:
            model = self._run_with_trial(plan, models, store)
        else:
            self._run_stages(plan.stages, models, store)
            model = models[plan.stages[-1].name]
            self.explanation = describe_result(models) if plan.stages[-1].uses_pseudo_boxes else ()
        plan.distributed.broadcast_object(None)  # ends `serve_stages`
        return model

    def _run_with_trial(self, plan: TrainingPlan, models: dict[str, Path], store: StageStore) -> Path:
        *pretraining, trial, self_taught = plan.stages
        teacher, taught = plan.distillation_stages
        self._run_stages(pretraining, models, store)
        try:
            self._run_stages([trial], models, store)
            if is_large_network_the_teacher(models):
                self._run_stages([teacher], models, store)
        except (StageFailed, EncoderUnavailableError) as error:
            self._reporter.report_message(f"The small network continues without the large one. {error}")
            self._run_stages([self_taught], models, store)
            model, self.explanation = models["ssl"], describe_result(models)
        else:
            self._run_stages([taught if "teacher" in models else self_taught], models, store)
            model, self.explanation = choose_model(models)
        if "trial" in models:
            shutil.rmtree(models["trial"])  # it takes over 100 MB, and only its scores were needed
        return model

    def _run_stages(self, stages: Sequence[PlannedStage], models: dict[str, Path], store: StageStore) -> None:
        """Adds each stage's model to `models`, under the stage's name."""
        for stage in stages:
            if stage.length.step_limit != 0:
                with store.open_stage(stage.name) as model_directory:
                    if not model_directory.exists():
                        self._run_stage(stage, models, model_directory, store)
                models[stage.name] = model_directory

    def serve_stages(self) -> None:
        """On any other rank, take part in each stage that rank 0 runs."""
        distributed = self._plan.distributed
        stages = {
            (stage.name, stage.fingerprint): stage for stage in self._plan.stages + self._plan.distillation_stages
        }
        while key := distributed.broadcast_object():
            if key not in stages:
                raise UsageError(
                    "the machines differ in their labels or settings; import the same photos on each. "
                    "If only some can download the encoder, give --set distillation=null"
                )
            with distributed.receive_files() as directory:
                initial_model, teacher_model = (
                    path if path.exists() else None
                    for path in (directory / "initial_model", directory / "teacher_model")
                )
                session = self._open_session(stages[key], initial_model, teacher_model, directory / "checkpoint")
            with suppress(DivergenceError):  # rank 0 handles it
                deque(session.run_steps(()), 0)

    def _open_session(
        self, stage: PlannedStage, initial_model: Path | None, teacher_model: Path | None, checkpoint_path: Path
    ) -> StageSession:
        if not (self._training_set and self._training_set.matches_recipe(stage.recipe)):
            self._training_set = TrainingSet(stage.recipe, self._plan.request.data)
        session = StageSession(self._plan, stage, self._training_set, initial_model, teacher_model)
        if checkpoint_path.exists():
            session.state.load_checkpoint(checkpoint_path)
        return session

    @devices.translate_memory_errors(OUT_OF_MEMORY_FIX)
    def _run_stage(
        self,
        stage: PlannedStage,
        models: Mapping[str, Path],
        model_directory: Path,
        store: StageStore,
    ) -> None:
        """Train, calibrate and save. It resumes from the checkpoint beside `model_directory`, if there is one."""
        start_time, checkpoint_path = time.monotonic(), get_checkpoint_path(model_directory)
        distributed = self._plan.distributed
        previous_model, teacher_model = models.get("pretrain"), models.get("teacher")
        is_teacher = stage.name in TEACHER_STAGE_NAMES
        initial_model = models.get("trial") if is_teacher else previous_model or self._plan.request.initial_model
        session = self._open_session(stage, initial_model, teacher_model, checkpoint_path)
        method, state = session.method, session.state
        training_images = self._collect_images(session, initial_model)
        export_start_time = time.monotonic()
        # On a GPU, a spare core exports during training. On a CPU the export comes first, so a deadline includes it.
        prepare_export(method.student, background=distributed.device.type != "cpu")
        schedule_start_time = store.start_time
        if is_teacher:  # a first export would take much of these short stages, so the student's stage absorbs it
            self._teacher_export_seconds += time.monotonic() - export_start_time
            schedule_start_time += self._teacher_export_seconds
        if state.step_count:
            self._reporter.report_message(f"Resuming the {stage.name} stage from step {state.step_count:,}.")
        steps = _schedule_steps(session, schedule_start_time, model_directory.parent)
        distributed.broadcast_object((stage.name, stage.fingerprint))
        distributed.send_files(initial_model=initial_model, teacher_model=teacher_model, checkpoint=checkpoint_path)
        try:
            divergence = run_monitored_steps(session, steps, checkpoint_path, store.save_progress, self._reporter)
        except DivergenceError as error:
            raise StageFailed(stage, str(error), previous_model) from None

        method.finish_stage(state.step_count)
        end_time = schedule_start_time + (stage.length.end_seconds or math.inf)
        calibrator = session.create_calibrator(end_time - ASSUMED_SAVING_SECONDS - ASSUMED_QUANTISATION_SECONDS)
        card, calibration_ap = calibrator.calibrate_detector(
            session.card, stage.recipe.threshold, method.min_threshold_ratio
        )
        # The AP in the card of a model from outside this plan is from other images.
        previous_card = session.initial_card if previous_model else None
        if cause := detect_training_collapse(previous_card, calibration_ap, divergence, state.get_history()):
            checkpoint_path.unlink(missing_ok=True)
            raise StageFailed(stage, cause, previous_model)
        if divergence:
            self._reporter.report_message(
                f"Training stopped early: {divergence}. The last checkpoint is saved as the model."
            )
        for warning in (*method.get_warnings(), *calibrator.generate_warnings(card.threshold)):
            self._reporter.report_message(warning)
        seconds = time.monotonic() - start_time
        provenance = _create_provenance(session, calibrator.describe_images(), calibration_ap, seconds)
        # With held-out images, their scores show what the stage added.
        is_compared = stage.unseen_images and not stage.hold_out
        initial_predictor = (
            load_torch_predictor(previous_model, distributed.device) if previous_model and is_compared else None
        )
        estimate = calibrator.estimate_error(card, initial_predictor)
        provenance = provenance.model_copy(
            update={"held_out": calibrator.score_held_out_images(card), "estimate": estimate}
        )
        save_model(
            method.get_trained_detector(),
            card.model_copy(update={"training": provenance}),
            model_directory,
            training_images,
            calibrator.load_quantisation_inputs() if self._plan.is_quantised(stage) else (),
        )
        checkpoint_path.unlink(missing_ok=True)

    def _collect_images(self, session: StageSession, initial_model: Path | None) -> TrainingImages:
        stage, data = session.stage, session.stage.data
        labelled = () if data.is_rendered else data.labelled + data.validation
        unlabelled = data.unlabelled if session.method.uses_unlabelled_images else ()
        initial_model = initial_model or find_initial_model(stage.recipe.detector)
        return collect_training_images((*labelled, *unlabelled), self._entries, initial_model)


def run_worker(request: TrainingRequest, distributed: DistributedContext) -> None:
    """The entry point of a rank above 0. It resolves the plan itself, since image paths differ between machines."""
    StageRunner(resolve_plan(request, distributed)).serve_stages()


def _schedule_steps(session: StageSession, command_start_time: float, run_directory: Path) -> Iterator[StepInfo]:
    """The steps that remain. Under a deadline, they leave time to calibrate and save."""
    length, state = session.stage.length, session.state
    if length.end_seconds is None:
        return generate_steps(length.step_limit or 0, state.step_count)
    reserved_seconds = FINALISATION_MARGIN * estimate_finalisation_seconds(session, run_directory)
    deadline = command_start_time + length.end_seconds - reserved_seconds
    if deadline < time.monotonic() and not (
        session.initial_card or state.step_count or session.plan.distillation_stages
    ):
        raise UsageError("--minutes is too short: starting, calibrating and saving take it all; give more")
    return generate_timed_steps(deadline, StepInfo(state.step_count, state.progress), length.step_limit or math.inf)


def _create_provenance(
    session: StageSession, calibration_set: str, calibration_ap: float, seconds: float
) -> TrainingProvenance:
    stage, method, data = session.stage, session.method, session.stage.data
    return TrainingProvenance(
        stage=stage.name,
        recipe=stage.recipe.model_dump(mode="json"),
        fingerprint=stage.fingerprint,
        initial_weights=resolve_component(DETECTORS, stage.recipe.detector, "detector").args[0].weights,
        scored_network="student" if method.get_trained_detector() is method.student else "teacher",
        labelled=0 if data.is_rendered else len(stage.sampled_labelled),
        unlabelled=len(data.unlabelled) if method.unlabelled else 0,
        mean_count=None if data.is_rendered else data.compute_mean_count(),
        seed=session.plan.request.seed,
        steps=session.state.step_count,
        seconds=round(seconds, 1),
        device=session.plan.distributed.device.type,
        threshold_chosen_on=calibration_set if stage.recipe.threshold is None else "the recipe",
        calibration_AP=calibration_ap,
        history=session.state.get_history(),
    )
