"""Scores without a test set: each labelled image is scored by a model that did not train on it."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import stdev
from typing import Any

from densecount.core.dataset import LabelledImage, Labels, TrainingData
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.reporting import Reporter
from densecount.core.splits import DatasetSplit
from densecount.engine.devices import choose_device
from densecount.engine.distributed import DistributedContext
from densecount.engine.models.saving import find_initial_model
from densecount.engine.training.budget import Budget
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.engine.training.runner import StageRunner
from densecount.engine.training.stores import DirectoryStore
from densecount.errors import UsageError
from densecount.evaluation.metrics import DatasetMetrics, compute_metrics
from densecount.inference.card import ModelCard
from densecount.inference.training_images import TrainingImages
from densecount.recipes.loading import NO_LABELS_RECIPE, validate_config
from densecount.recipes.schema import Recipe, StageName
from densecount.workflows import datasets
from densecount.workflows.evaluation_data import describe_predicted_labels, validate_ground_truth
from densecount.workflows.leakage import describe_leakage, find_trained_images, select_scored_indices
from densecount.workflows.models import load_predictor
from densecount.workflows.training import load_workspace_recipe
from densecount.workspace.index import Index, Provenance
from densecount.workspace.settings import Workspace

FOLD_METRIC_NAMES = ("AP", "AP50", "AP75", "AR300", "MAE", "RMSE", "bias", "exact")


@dataclass(frozen=True)
class CrossValidationResult:
    scores: DatasetMetrics  # of all the folds' images together
    folds: Sequence[DatasetMetrics]
    is_sample: bool
    is_trained_on: bool  # through the saved model that the recipe starts from
    left_out: dict[str, int]
    warnings: tuple[str, ...]

    @property
    def standard_deviations(self) -> dict[str, float | None]:
        """Each metric's standard deviation over the folds."""
        deviations = {}
        for name in FOLD_METRIC_NAMES:
            values = [value for fold in self.folds if (value := getattr(fold, name)) is not None]
            deviations[name] = round(stdev(values), 3) if len(values) > 1 else None
        return deviations

    def to_json(self) -> dict[str, Any]:
        folds = [fold.to_json() for fold in self.folds]
        validity = {"trained_on": self.is_trained_on, "left_out": self.left_out, "warnings": list(self.warnings)}
        return (
            self.scores.to_json()
            | {"sample": self.is_sample, "spread": self.standard_deviations, "folds": folds}
            | validity
        )


def run_cross_validation(
    workspace: Workspace, fold_count: int, budget: Budget, device: str = "auto", reporter: Reporter = Reporter()
) -> CrossValidationResult:
    """Train as the current model was trained, or else with the workspace's recipe. `budget` is for each fold."""
    index = datasets.open_index(workspace)
    data = index.get_training_data(workspace.settings.split)
    training_entries = [entry for entry in index.entries if entry.split is DatasetSplit.TRAIN]
    validate_ground_truth(training_entries)
    recipe, stage = _select_recipe_and_stage(workspace)
    is_trained = _find_inherited_images(recipe, index, data)
    scored_paths = {data.labelled[row].path for row in select_scored_indices(is_trained)}
    folds, distributed = split_folds(data, fold_count), DistributedContext(choose_device(device, reporter))
    all_labels, all_detections, thresholds, fold_scores = list[Labels](), list[Detections](), [], []
    for fold_number, (fold_data, held_out) in enumerate(folds, 1):
        if not (held_out := [image for image in held_out if image.path in scored_paths]):
            continue
        with tempfile.TemporaryDirectory() as directory:
            plan = resolve_plan(TrainingRequest(recipe, fold_data, stage, budget), distributed)
            reporter.report_message(f"Fold {fold_number} of {len(folds)}. {plan.format_summary()}")
            store = DirectoryStore.create_under(Path(directory), plan)
            predictor = load_predictor(workspace, StageRunner(plan, reporter, index.entries).run_plan(store), "cpu")
        labels = [image.labels for image in held_out]
        detections = [predictor.detect_objects(image.path, SCORE_FLOOR) for image in held_out]
        fold_scores.append(compute_metrics(labels, detections, data.classes, predictor.card.threshold))
        all_labels += labels
        all_detections += detections
        thresholds += [predictor.card.threshold] * len(held_out)
    predicted_count = sum(entry.provenance is Provenance.PREDICTED for entry in training_entries)
    warnings = describe_leakage(is_trained) + ((describe_predicted_labels(predicted_count),) if predicted_count else ())
    left_out = {"trained_on": len(is_trained) - len(all_labels), "predicted": predicted_count}
    scores = compute_metrics(all_labels, all_detections, data.classes, thresholds)
    return CrossValidationResult(scores, fold_scores, index.is_sample, all(is_trained), left_out, warnings)


def _find_inherited_images(recipe: Recipe, index: Index, data: TrainingData) -> list[bool]:
    """For each labelled image, whether the saved model in `detector.weights` trained on it."""
    if not (initial_model := find_initial_model(recipe.detector)):
        return [False] * len(data.labelled)
    entries = {entry.image.path: entry for entry in index.entries}
    labelled_entries = [entries[image.path] for image in data.labelled]
    return find_trained_images(TrainingImages.read_file(initial_model), index, labelled_entries)


def split_folds(data: TrainingData, fold_count: int) -> list[tuple[TrainingData, list[LabelledImage]]]:
    """Each fold's training data and held-out images. No copy of a held-out image is trained on, even unlabelled."""
    groups = sorted(set(map(data.get_group, data.labelled)))
    if len(groups) < 2:
        raise UsageError("cross-validation needs 2 or more different labelled photos; import more")
    folds = []
    for fold_index in range(min(fold_count, len(groups))):
        held_out_groups = set(groups[fold_index::fold_count])  # groups are digests, so their order is pseudo-random
        held_out = [image for image in data.labelled if data.get_group(image) in held_out_groups]
        remaining: dict[str, Any] = {
            name: data.exclude_groups(getattr(data, name), held_out)
            for name in ("labelled", "unlabelled", "validation")
        }
        folds.append((replace(data, **remaining), held_out))
    return folds


def _select_recipe_and_stage(workspace: Workspace) -> tuple[Recipe, StageName]:
    model = workspace.get_current_model()
    if model and (training := ModelCard.read_file(model).training) and training.recipe["name"] != NO_LABELS_RECIPE:
        return validate_config(Recipe, training.recipe), "pretrain" if training.stage == "pretrain" else "ssl"
    return load_workspace_recipe(workspace), "ssl"
