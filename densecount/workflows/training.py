"""`pretrain` and `train-ssl`: run a plan in the workspace, then update its current model."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from densecount.core.dataset import LabelledImage, TrainingData
from densecount.core.filenames import validate_output_path
from densecount.core.files import stage_path
from densecount.core.reporting import Reporter
from densecount.engine.training.budget import Budget
from densecount.errors import DensecountError, ImageError, TrainingError, UsageError
from densecount.inference.card import STARTER_DIRECTORY, ModelCard
from densecount.recipes.loading import DEFAULT_RECIPE, load_recipe
from densecount.recipes.schema import Recipe, StageName
from densecount.recipes.selection import select_recipe
from densecount.workflows import datasets
from densecount.workspace.index import Index
from densecount.workspace.settings import Workspace

RENDERED_SCENE_COUNT = 66  # used as the labelled images when there are none
MAX_VERIFIED_IMAGES = 500


@dataclass(frozen=True)
class TrainingResult:
    model: Path
    card: ModelCard
    rejection: str | None = None  # why a trial's model is not the current one, and how to use it


def train_workspace_model(
    workspace: Workspace,
    stage: StageName,
    *,
    recipe: str | None = None,
    overrides: Sequence[str] = (),
    budget: Budget = Budget(),
    output_directory: Path | None = None,
    device: str = "auto",
    process_count: int = 1,
    seed: int = 0,
    reporter: Reporter = Reporter(),
) -> TrainingResult | None:
    """Train on the workspace's dataset, or on the sample, and make the result the current model.

    A model that `PromotionCheck` rejects stays saved, and raises `TrainingError` unless it is a first trial.
    Under torchrun, only rank 0 has a result.
    """
    start_time = time.monotonic()
    loaded_recipe = load_recipe(recipe, overrides) if recipe else load_workspace_recipe(workspace, overrides)
    _validate_options(seed, output_directory)

    # Importing torch takes seconds, so it follows the validation and counts towards `budget.minutes`.
    from densecount.engine.devices import choose_device
    from densecount.engine.training.plan import TrainingRequest
    from densecount.engine.training.planner import resolve_plan
    from densecount.engine.training.process_group import launch_process_group
    from densecount.engine.training.runner import StageFailed, StageRunner, run_worker
    from densecount.engine.training.stores import open_job
    from densecount.workflows.point_labels import get_training_data_with_points
    from densecount.workflows.promotion import PromotionCheck

    if output_directory:  # an unwritable path must fail before training
        output_directory.parent.mkdir(parents=True, exist_ok=True)
    torch_device, index = choose_device(device, reporter), datasets.open_index(workspace)
    data = get_training_data_with_points(index, workspace.settings.split, torch_device.type, reporter)
    initial_model = None
    _verify_image_files(index, data)
    if index.is_sample:
        reporter.report_message(
            "This is the bundled sample of rendered photos. `densecount import LABELLED` replaces it."
        )
    named_recipe = loaded_recipe if recipe or workspace.settings.recipe else None
    selected_recipe = select_recipe(
        named_recipe, overrides, data, stage, is_sample=index.is_sample, device_type=torch_device.type
    )
    if not data.labelled:
        reporter.report_message(
            "There are no labels, so the starter model adapts to your photos, beside rendered scenes."
        )
        data, initial_model = _add_rendered_scenes(workspace, data), STARTER_DIRECTORY
    request = TrainingRequest(selected_recipe, data, stage, budget, seed, initial_model)
    with launch_process_group(torch_device, process_count, partial(run_worker, request)) as distributed:
        if distributed.rank:
            run_worker(request, distributed)
            return None
        plan = resolve_plan(request, distributed)
        promotion_check = PromotionCheck(workspace, data, budget.minutes)
        reporter.report_message(plan.format_summary())
        if plan.notice:
            reporter.report_message(plan.notice)
        try:
            with open_job(workspace, plan, start_time, reporter) as job:
                runner = StageRunner(plan, reporter, index.entries)
                model = runner.run_plan(job)
        except StageFailed as error:
            if not (fallback := error.previous_model):
                raise
            if reason := promotion_check.get_rejection_reason(ModelCard.read_file(fallback)):
                raise TrainingError(f"{error} {_describe_rejection(fallback, reason)}") from None
            workspace.set_current_model(fallback)
            raise TrainingError(f"{error} The previous stage's model, {fallback}, is now the current one.") from None
    for line in runner.explanation:
        reporter.report_message(line)
    reason = promotion_check.get_rejection_reason(ModelCard.read_file(model))
    return _publish_model(workspace, model, output_directory, reason, budget)


def load_workspace_recipe(workspace: Workspace, overrides: Sequence[str] = ()) -> Recipe:
    return load_recipe(workspace.settings.recipe or DEFAULT_RECIPE, overrides, workspace.root)


def _validate_options(seed: int, output_directory: Path | None) -> None:
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed cannot be {seed}; give a whole number from 0 to {2**32 - 1}")
    if output_directory:
        if output_directory.exists():
            raise UsageError(
                f"{output_directory} already exists, and a model never overwrites anything; give --out a new name"
            )
        validate_output_path(output_directory)


def _verify_image_files(index: Index, data: TrainingData) -> None:
    """Labels are invalid for a file that has changed. Past `MAX_VERIFIED_IMAGES`, only its existence is checked."""
    entries = {entry.image.path: entry for entry in index.entries}
    try:
        for image_index, image in enumerate((*data.labelled, *data.validation, *data.unlabelled)):
            if (image_index < MAX_VERIFIED_IMAGES and isinstance(image, LabelledImage)) or not image.path.exists():
                entries[image.path].verify_file()
    except ImageError as error:
        raise DensecountError(f"cannot train on {error}; restore it, or import its directory again") from error


def _add_rendered_scenes(workspace: Workspace, data: TrainingData) -> TrainingData:
    from densecount.rendering.sets import render_mixed_scenes

    classes = data.classes if len(data.classes) == 1 else ModelCard.read_file(STARTER_DIRECTORY).classes
    scenes = render_mixed_scenes(workspace.state_directory / "scenes", range(RENDERED_SCENE_COUNT))
    return TrainingData(classes=classes, labelled=scenes, unlabelled=data.unlabelled, is_rendered=True)


def _publish_model(
    workspace: Workspace, model: Path, output_directory: Path | None, rejection_reason: str | None, budget: Budget
) -> TrainingResult:
    """Copy `model` to `output_directory`, and make it current unless there is a `rejection_reason`."""
    if output_directory:
        if not rejection_reason:
            workspace.set_current_model(model)  # in case the copy fails
        with stage_path(output_directory) as partial_directory:
            shutil.copytree(model, partial_directory)
        model = output_directory
    if not rejection_reason:
        workspace.set_current_model(model)
        return TrainingResult(model, ModelCard.read_file(model))
    rejection = _describe_rejection(model, rejection_reason)
    # --steps in a workspace without a model is a trial of the command, and is not expected to beat the starter.
    if budget.steps and not workspace.get_current_model():
        return TrainingResult(model, ModelCard.read_file(model), rejection)
    raise TrainingError(f"{rejection} For a better one, give more {'--minutes' if budget.minutes else '--steps'}.")


def _describe_rejection(model: Path, reason: str) -> str:
    return (
        f"The new model is saved but not current: {reason}. "
        f"To use it anyway, give --model {model}, or set it as `model` in densecount.yaml."
    )
