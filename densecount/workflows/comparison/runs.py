"""One row with one seed. Each stage is saved under a digest of its inputs, so a repeated stage is trained once."""

import hashlib
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from densecount.core.files import write_text_atomically
from densecount.core.reporting import Reporter
from densecount.engine.training.plan import PlannedStage, TrainingPlan
from densecount.engine.training.runner import StageRunner
from densecount.engine.training.stores import DirectoryStore
from densecount.evaluation.comparison import RunResult
from densecount.inference.card import ModelCard, TrainingProvenance
from densecount.workflows.comparison.rows import ComparisonRow
from densecount.workflows.evaluation import score_test_images
from densecount.workspace.index import Index
from densecount.workspace.runs import Run
from densecount.workspace.settings import Workspace

# Change a method's suffix whenever equal settings train another model, so that saved runs are not reused.
METHOD_DIGEST_SUFFIXES = {"dual_consistency": "2", "sess": "2", "csd": "2", "pseudo_boxes": "3", "distillation": "2"}


class ComparisonRun:
    def __init__(self, row: ComparisonRow, plan: TrainingPlan, index: Index, runs_directory: Path) -> None:
        self.row, self.index, self.seed = row, index, plan.request.seed
        *leading_stages, final_stage = plan.stages
        total_steps, dataset_values = plan.request.budget.steps, _list_dataset_values(index)
        settings = final_stage.recipe.model_dump_json(exclude={"name", "description"})
        settings += METHOD_DIGEST_SUFFIXES.get(final_stage.config.method.kind, "")
        digests = {
            stage.name: compute_digest(stage.fingerprint, stage.length.step_limit if total_steps else None)
            for stage in leading_stages
        }
        digests[final_stage.name] = compute_digest(final_stage.fingerprint, settings, total_steps, *dataset_values)
        self.plan = replace(plan, stages=plan.stages[:1]) if row.is_pretrained else plan
        self.directories: dict[str, Path] = {
            stage.name: runs_directory / digests[stage.name] for stage in self.plan.stages
        }
        # A pretraining's digest omits the test images, so one model can have scores for several datasets.
        scores_name = f"scores.{compute_digest(*dataset_values)}.json" if row.is_pretrained else "scores.json"
        self._scores_path = self.directories[self.plan.stages[-1].name] / scores_name

    @cached_property
    def test_image_count(self) -> int:
        return len(self.index.get_dataset().test)

    def list_pending_stages(self) -> list[PlannedStage]:
        if self._get_model(self.plan.stages[-1]).exists():
            return []
        return [stage for stage in self.plan.stages if stage.length.step_limit and not self._get_model(stage).exists()]

    def compute_result(self, workspace: Workspace, reporter: Reporter) -> RunResult:
        """Trains and scores, unless an earlier call has saved the model and the scores."""
        if self.list_pending_stages():
            StageRunner(self.plan, reporter, self.index.entries).run_plan(DirectoryStore(self.directories))
        model = self._get_model(self.plan.stages[-1])
        metrics, training = self._load_metrics(workspace, model, reporter), _read_provenance(model)
        step_count = metrics["pretraining_steps"] + training.steps
        image_counts = training.labelled, training.unlabelled
        return RunResult(metrics, step_count, training.initial_weights, training.scored_network, *image_counts)

    def _load_metrics(self, workspace: Workspace, model: Path, reporter: Reporter) -> dict[str, Any]:
        metrics = json.loads(self._scores_path.read_bytes()) if self._scores_path.exists() else {}
        # Scores without AP300 are from release 0.1.0, which did not exclude copies of training images.
        if "AP300" not in metrics:
            scores = score_test_images(workspace, self.index, model, self.plan.distributed.device.type, reporter)
            earlier_steps = metrics.get("pretraining_steps") or sum(map(self._count_steps, self.plan.stages[:-1]))
            metrics = scores.to_json() | {"pretraining_steps": earlier_steps}
            write_text_atomically(self._scores_path, json.dumps(metrics))
        return metrics

    def _count_steps(self, stage: PlannedStage) -> int:
        """A stage that diverged has fewer steps than its plan."""
        model = self._get_model(stage)
        return _read_provenance(model).steps if model.exists() else stage.length.step_limit or 0

    def _get_model(self, stage: PlannedStage) -> Path:
        return Run(self.directories[stage.name]).model


def compute_digest(*values: object) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(value if isinstance(value, bytes) else repr(value).encode())
    return digest.hexdigest()[:16]


def _list_dataset_values(index: Index) -> list[object]:
    images = sorted((entry.digest, entry.split.name, entry.ground_truth is None) for entry in index.entries)
    labels = [entry.labels.boxes.tobytes() + entry.labels.classes.tobytes() for entry in index.entries if entry.labels]
    return [images, *labels]


def _read_provenance(model: Path) -> TrainingProvenance:
    provenance = ModelCard.read_file(model).training
    assert provenance
    return provenance
