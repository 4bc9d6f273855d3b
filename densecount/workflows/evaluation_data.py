"""Selecting the images that a model is evaluated on."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from densecount.core.cpus import get_decoding_thread_count
from densecount.core.dataset import LabelledImage, Labels
from densecount.core.images import find_images, validate_single_frame
from densecount.core.overwriting import is_replaceable
from densecount.core.reporting import Reporter
from densecount.core.splits import DatasetSplit
from densecount.datasets.counts import read_counts
from densecount.datasets.formats.geometry import DEFAULT_CLASS
from densecount.errors import DensecountError, ImageError, UsageError
from densecount.workflows.datasets import read_index
from densecount.workflows.drafts import DraftMatcher
from densecount.workspace.index import Entry, Index, Provenance
from densecount.workspace.predicted_labels import is_unchanged_prediction
from densecount.workspace.settings import Workspace
from densecount.workspace.signatures import inspect_image

CONFIRMATION_ADVICE = "correct them, or if you have checked them, run `densecount import --confirmed` on them"


@dataclass(frozen=True)
class EvaluationDataset:
    entries: tuple[Entry, ...]  # each with ground-truth boxes or points
    classes: tuple[str, ...]
    origin: str
    is_sample: bool
    warnings: tuple[str, ...]
    predicted_count: int  # images excluded because their labels are predictions
    has_only_counts: bool = False  # if so, each object is a point at the origin, and its class is unknown

    @property
    def images(self) -> tuple[LabelledImage, ...]:
        return tuple(
            LabelledImage(entry.image.path, entry.image.size, entry.labels)
            for entry in self.entries
            if entry.labels is not None
        )

    def select_rows(self, rows: Sequence[int]) -> Self:
        return replace(self, entries=tuple(self.entries[row] for row in rows))


def select_test_images(index: Index) -> EvaluationDataset:
    origin = "the bundled sample, which is rendered" if index.is_sample else "the workspace's test split"
    dataset = _build_dataset(
        [entry for entry in index.entries if entry.split is DatasetSplit.TEST], index, origin, index.is_sample
    )
    if not dataset.entries:
        raise UsageError(
            "the workspace has no labelled test photos; label a few photos that the model "
            "has not trained on, then run `densecount import --test DIR` or `densecount eval DIR`"
            + ("; or use `densecount eval --cross-validate`" if index.get_labelled_entries(DatasetSplit.TRAIN) else "")
        )
    for entry in dataset.entries:
        try:
            entry.verify_file()
        except ImageError as error:
            raise DensecountError(f"cannot score {error}; restore it, or import the test photos again") from error
    return dataset


def read_evaluation_images(
    source: Path, workspace: Workspace, workspace_index: Index, reporter: Reporter
) -> EvaluationDataset:
    """The test split of `source` if that has labels, or else all of it."""
    index = read_index(source, is_prediction=DraftMatcher(workspace).is_prediction, for_scoring=True, reporter=reporter)
    has_test_split = any(entry.split is DatasetSplit.TEST and entry.labels is not None for entry in index.entries)
    records = {digest: record for record in workspace_index.records for digest in record.digests}
    entries = [
        _apply_stored_provenance(entry, records.get(entry.digest))
        for entry in index.entries
        if entry.split is DatasetSplit.TEST or not has_test_split
    ]
    origin = f"the test split of {source}" if has_test_split else str(source)
    is_sample = workspace_index.is_sample and all(
        entry.digest in records for entry in entries if entry.labels is not None
    )
    return _build_dataset(entries, index, f"{origin} (the bundled sample)" if is_sample else origin, is_sample)


def read_counted_images(directory: Path, counts_path: Path) -> EvaluationDataset:
    """The images under `directory` that the table `counts_path` gives a count."""
    if not directory.is_dir() or not counts_path.is_file():
        raise UsageError(f"--counts needs a directory of photos and a CSV file, not {directory} and {counts_path}")
    if counts_path.stat().st_size and is_replaceable(counts_path):
        raise UsageError(f"{counts_path} holds a model's counts and has not been edited; correct them first")
    paths = find_images(directory.absolute())
    if not (counts := read_counts(counts_path, paths)):
        raise UsageError(f"{counts_path} has no counts; give a row of image,count for each photo")

    def create_entry(path: Path) -> Entry:
        validate_single_frame(path)
        return replace(inspect_image(path), labels=Labels.from_arrays([], points=np.zeros((counts[path], 2))))

    with ThreadPoolExecutor(get_decoding_thread_count()) as pool:
        entries = tuple(pool.map(create_entry, counts))
    uncounted = len(paths) - len(counts)
    warnings = (f"photos with no count, which are not scored: {uncounted}",) if uncounted else ()
    origin = f"{directory}, against the counts in {counts_path}"
    return EvaluationDataset(entries, (DEFAULT_CLASS,), origin, False, warnings, 0, has_only_counts=True)


def describe_predicted_labels(photo_count: int) -> str:
    return (
        f"photos whose labels are uncorrected predictions, which are not scored: {photo_count}; {CONFIRMATION_ADVICE}"
    )


def validate_ground_truth(entries: Sequence[Entry]) -> None:
    """Raise if `entries` has predicted labels and no ground truth."""
    predicted_count = sum(entry.provenance is Provenance.PREDICTED for entry in entries)
    if predicted_count and all(not _has_ground_truth(entry) for entry in entries):
        raise UsageError(describe_predicted_labels(predicted_count))


def _has_ground_truth(entry: Entry) -> bool:
    """Unlike `Entry.ground_truth`, this includes point labels, which suffice for the count metrics."""
    return entry.ground_truth is not None or entry.point_labels is not None


def _apply_stored_provenance(entry: Entry, record: Entry | None) -> Entry:
    """`entry` with the provenance of the workspace's `record`, if their labels are equal."""
    if not record or record.provenance is Provenance.IMPORTED or record.labels is None or entry.labels is None:
        return entry
    is_same = is_unchanged_prediction(entry.labels, entry.image.size, record.labels, record.image.size)
    return replace(entry, provenance=record.provenance) if is_same else entry


def _resolve_unnamed_points(entry: Entry, index: Index) -> Entry:
    """Points without a class are read as `DEFAULT_CLASS`. If the boxes have exactly one class, they belong to it."""
    labels = entry.point_labels
    if labels is None or len(index.classes) != 1 or DEFAULT_CLASS not in index.all_classes:
        return entry
    is_unnamed = labels.point_classes == index.all_classes.index(DEFAULT_CLASS)
    return replace(entry, labels=replace(labels, point_classes=np.where(is_unnamed, 0, labels.point_classes)))


def _build_dataset(entries: Sequence[Entry], index: Index, origin: str, is_sample: bool) -> EvaluationDataset:
    validate_ground_truth(entries)
    scored = tuple(_resolve_unnamed_points(entry, index) for entry in entries if _has_ground_truth(entry))
    predicted_count = sum(entry.provenance is Provenance.PREDICTED for entry in entries)
    unlabelled_count = len(entries) - len(scored) - predicted_count
    warnings = (f"photos with no labels, which are not scored: {unlabelled_count}",) if unlabelled_count else ()
    # Confirmed labels and points may use a class that `index` has only as declared.
    ground_truth = [entry.labels for entry in scored if entry.labels is not None]
    class_indices = (np.concatenate([labels.classes, labels.point_classes]) for labels in ground_truth)
    max_class_index = max((int(indices.max(initial=-1)) for indices in class_indices), default=-1)
    classes = index.all_classes[: max(len(index.classes), max_class_index + 1)]
    return EvaluationDataset(scored, classes, origin, is_sample, warnings, predicted_count)
