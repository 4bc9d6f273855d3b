"""The `eval` workflow: scoring a model, with warnings on the validity of the metrics."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from densecount.core.dataset import ImageInfo, Labels
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.overwriting import stage_output
from densecount.core.reporting import Reporter
from densecount.errors import DensecountError, UsageError
from densecount.evaluation.classes import ClassMatch, match_classes
from densecount.evaluation.metrics import DatasetMetrics, compute_guess_mae, compute_metrics
from densecount.evaluation.report import render_report
from densecount.inference.bundles import select_central_bundle
from densecount.inference.card import STARTER_DIRECTORY, MeasuredMetrics, ModelCard
from densecount.inference.predictor import Predictor
from densecount.inference.training_images import TrainingImages
from densecount.workflows.evaluation_data import (
    EvaluationDataset,
    describe_predicted_labels,
    read_counted_images,
    read_evaluation_images,
    select_test_images,
)
from densecount.workflows.leakage import describe_leakage, find_trained_images, select_scored_indices
from densecount.workflows.models import describe_model, load_predictor, resolve_model_directory, use_model_channels
from densecount.workspace.index import Entry, Index, Provenance
from densecount.workspace.index_file import load_index
from densecount.workspace.predicted_labels import is_conclusive_match, is_unchanged_prediction
from densecount.workspace.settings import Workspace

TRAINED_ON_FLAG = "NOT A TEST SCORE: the model trained on these photos."
MIN_GUESS_WARNING_PHOTOS = 5  # on fewer, a constant guess often wins by chance
_UNCHECKED_WARNING = (
    "the model does not list all its training photos, so the scored photos may be among them; "
    "to check, give its workspace with -C DIR"
)


@dataclass(frozen=True)
class Evaluation:
    scores: DatasetMetrics
    model_directory: Path
    threshold: float
    is_sample: bool
    warnings: tuple[str, ...]
    is_trained_on: bool  # whether the model trained on the scored images
    excluded_counts: dict[str, int]  # of images, by reason
    scored_rows: Sequence[int]  # among the job's images
    training_mean: float | None = None  # the mean count of the labelled training images
    guess_MAE: float | None = None  # of always guessing `training_mean`

    def to_json(self) -> dict[str, Any]:
        metadata = {"sample": self.is_sample, "model": str(self.model_directory), "threshold": self.threshold}
        validity = {"trained_on": self.is_trained_on, "left_out": self.excluded_counts, "warnings": list(self.warnings)}
        guess = {"training_mean": self.training_mean, "guess_MAE": self.guess_MAE}
        guess = {name: None if value is None else round(value, 3) for name, value in guess.items()}
        return self.scores.to_json() | guess | metadata | validity

    def describe_guess(self) -> list[str]:
        if self.guess_MAE is None:
            return []
        scores = self.scores
        percent = f" ({100 * self.guess_MAE * scores.photos / scores.objects:.1f}%)" if scores.objects else ""
        mean = self.training_mean
        return [f"Always guessing the training mean of {mean:.1f} gives an MAE of {self.guess_MAE:.2f}{percent}."]


@dataclass(frozen=True)
class EvaluationJob:
    """Prediction and scoring are separate steps, so that a caller can show progress or keep the detections."""

    predictor: Predictor
    dataset: EvaluationDataset
    classes: ClassMatch
    is_trained: Sequence[bool]  # for each candidate image, including those excluded from the dataset
    has_training_images: bool
    has_workspace: bool  # with imported images
    training_mean: float | None = None
    main_cluster: bool = False
    thorough: bool = False

    def get_notes(self) -> list[str]:
        notes = [describe_model(self.predictor, self.predictor.card.threshold)]
        notes.append(f"Scoring photos from {self.dataset.origin}.")
        if not self.has_training_images and self.has_workspace:
            notes.append("The model does not list all its training photos, so the workspace's are assumed.")
        return notes

    def predict_images(self) -> Iterator[Detections]:
        """Each image's detections. An unreadable image raises, because metrics of a subset would be misleading."""
        threshold = self.predictor.card.threshold

        def detect_objects(image: ImageInfo, predictor: Predictor) -> Detections:
            detections = predictor.detect_objects(image.path, min(SCORE_FLOOR, threshold), thorough=self.thorough)
            if self.main_cluster:
                detections = select_central_bundle(detections, threshold, image.size)
            return self.classes.map_classes(detections)

        return self.predictor.map_images(detect_objects, self.dataset.images)

    def score_predictions(
        self, predictions: Sequence[Detections], *, reference: bool = False, capped: bool = False
    ) -> Evaluation:
        threshold = self.predictor.card.threshold
        rows = [
            row
            for row, (entry, detections) in enumerate(zip(self.dataset.entries, predictions, strict=True))
            if not _is_model_output(entry, detections.filter_by_score(threshold))
        ]
        predicted_count = self.dataset.predicted_count + len(predictions) - len(rows)
        if not rows:
            raise UsageError(describe_predicted_labels(predicted_count))
        ground_truth = [image.labels for image in self.dataset.select_rows(rows).images]
        predictions = [predictions[row] for row in rows]
        scores = compute_metrics(
            ground_truth, predictions, self.classes.names, threshold, reference=reference, capped=capped
        )
        warnings = (*describe_leakage(self.is_trained), *self.dataset.warnings, *self.classes.warnings)
        warnings += (describe_predicted_labels(predicted_count),) if predicted_count else ()
        guess_mae = None if self.training_mean is None else compute_guess_mae(ground_truth, self.training_mean)
        if guess_mae is not None and scores.photos >= MIN_GUESS_WARNING_PHOTOS and 0 < scores.MAE >= guess_mae:
            warnings += ("on these photos, the model counts no better than always guessing the training mean",)
        point_image_count = sum(bool(len(labels.points)) for labels in ground_truth)
        if point_image_count and not self.dataset.has_only_counts:
            warnings += (f"photos with point labels, which are scored by count only, not by AP: {point_image_count}",)
        warnings += () if self.has_training_images or self.has_workspace else (_UNCHECKED_WARNING,)
        excluded_counts = {"trained_on": len(self.is_trained) - len(self.dataset.entries), "predicted": predicted_count}
        return Evaluation(
            scores,
            self.predictor.model_directory,
            threshold,
            self.dataset.is_sample,
            warnings,
            all(self.is_trained),
            excluded_counts,
            rows,
            self.training_mean,
            guess_mae,
        )

    def record_metrics(self, evaluation: Evaluation, workspace: Workspace) -> None:
        """If the model belongs to `workspace`, write MAE and AP to its card, which `count` and `runs` print."""
        directory, scores = self.predictor.model_directory.resolve(), evaluation.scores
        is_in_workspace = directory == workspace.get_current_model() or directory.is_relative_to(
            workspace.runs_directory
        )
        has_options = self.main_cluster or self.thorough
        if directory == STARTER_DIRECTORY.resolve() or has_options or not is_in_workspace or evaluation.is_trained_on:
            return
        description = f"{scores.photos} {'rendered' if self.dataset.is_sample else 'test'} photos"
        description += f" with about {scores.objects / scores.photos:.0f} objects each"
        measured = MeasuredMetrics(on=description, MAE=round(scores.MAE, 2), AP=scores.AP and round(scores.AP, 1))
        with suppress(OSError):  # a read-only model can still be scored
            self.predictor.card.model_copy(update={"measured": measured}).write_file(directory)

    def write_report(self, evaluation: Evaluation, predictions: Sequence[Detections], output_path: Path) -> None:
        notes = [
            *self.get_notes(),
            *evaluation.describe_guess(),
            *(f"Warning: {warning}" for warning in evaluation.warnings),
        ]
        images = self.dataset.select_rows(evaluation.scored_rows).images
        predictions = [predictions[row] for row in evaluation.scored_rows]
        alert = TRAINED_ON_FLAG if evaluation.is_trained_on else None
        page = render_report(evaluation.scores, images, predictions, self.predictor.card, notes, alert)
        with stage_output(output_path) as path:
            path.write_text(page, encoding="utf-8", errors="backslashreplace")


def plan_evaluation(
    workspace: Workspace,
    labelled_path: Path | None = None,
    *,
    counts_path: Path | None = None,
    model: Path | None = None,
    device: str = "auto",
    main_cluster: bool = False,
    thorough: bool = False,
    reporter: Reporter = Reporter(),
) -> EvaluationJob:
    """Load the model, and select the images from `labelled_path`, or else the workspace's test split."""
    with suppress(DensecountError):  # reported when the model is loaded, after any fault in the labels
        model_directory = resolve_model_directory(workspace, model)
        use_model_channels(model_directory, ModelCard.read_file(model_directory))
    index = load_index(workspace.index_file, with_thumbnails=True) if workspace.index_file.exists() else Index()
    if not labelled_path:
        dataset = select_test_images(index)
    elif counts_path:
        dataset = read_counted_images(labelled_path, counts_path)
    else:
        dataset = read_evaluation_images(labelled_path, workspace, index, reporter)
    job = _create_job(workspace, index, dataset, model, device, reporter)
    return replace(job, main_cluster=main_cluster, thorough=thorough)


def score_test_images(
    workspace: Workspace, index: Index, model: Path, device: str, reporter: Reporter
) -> DatasetMetrics:
    """The papers' capped metrics on the test split of `index`. Raises if the model trained on all of it."""
    job = _create_job(workspace, index, select_test_images(index), model, device, Reporter())
    if all(job.is_trained):
        raise UsageError(f"{model} trained on every test photo, or on copies of them; give other test photos")
    evaluation = job.score_predictions(list(job.predict_images()), capped=True)
    for warning in evaluation.warnings:
        reporter.report_message(f"Warning: {warning}")
    return evaluation.scores


def _create_job(
    workspace: Workspace, index: Index, dataset: EvaluationDataset, model: Path | None, device: str, reporter: Reporter
) -> EvaluationJob:
    predictor = load_predictor(workspace, model, device, len(dataset.entries), reporter=reporter)
    card = predictor.card
    classes = (
        ClassMatch(dataset.classes, (0,) * len(card.classes))
        if dataset.has_only_counts
        else match_classes(card.classes, dataset.classes)
    )
    training_mean = card.training.mean_count if card.training else None
    # The starter and older models record none. The sample says nothing about other photos.
    if training_mean is None and (dataset.is_sample or not index.is_sample):
        training_mean = index.get_training_data(workspace.settings.split).compute_mean_count()
    training = TrainingImages.read_file(predictor.model_directory)
    is_trained = find_trained_images(training, index, dataset.entries)
    dataset = dataset.select_rows(select_scored_indices(is_trained))
    return EvaluationJob(
        predictor, dataset, classes, is_trained, training.is_complete, bool(index.records), training_mean
    )


def _is_model_output(entry: Entry, counted: Detections) -> bool:
    """Whether the labels equal `counted`. This detects drafts whose manifest is missing."""
    if entry.labels is None or entry.provenance is Provenance.CONFIRMED or not is_conclusive_match(entry.labels):
        return False
    size = entry.image.size
    return is_unchanged_prediction(entry.labels, size, Labels.from_arrays(counted.boxes, counted.classes), size)
