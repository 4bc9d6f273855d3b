"""The annotation store: one record for each image, with its identity, split, labels and their provenance."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np

from densecount.core.dataset import Dataset, ImageInfo, LabelledImage, Labels, TrainingData
from densecount.core.files import compute_file_digest
from densecount.core.splits import DatasetSplit
from densecount.errors import ImageError
from densecount.workspace.label_ratio import LabelRatio


class Provenance(StrEnum):
    IMPORTED = "imported"
    PREDICTED = "predicted"  # a model's uncorrected output, which is never ground truth
    CONFIRMED = "confirmed"  # checked by the user, and replaced only by other confirmed labels


@dataclass(frozen=True)
class Entry:
    """One image, through renames, re-saves and resizes. An unlabelled test image has an entry too."""

    image: ImageInfo
    digest: str  # SHA-256 of the current file
    split: DatasetSplit
    labels: Labels | None = None  # of any provenance; `ground_truth` is what training and scoring may use
    provenance: Provenance = Provenance.IMPORTED
    id: str = ""  # never changes; defaults to the first digest
    digests: tuple[str, ...] = ()  # of every file that the image has been, including `digest`
    group: str = ""  # shared with copies and augmented siblings, which stay in one split
    is_held_out: bool = False  # a test image that `import` selected
    perceptual_hash: str = ""  # a perceptual hash
    thumbnail: bytes = field(default=b"", repr=False)  # 64 x 64 grey levels; empty in a migrated record
    label_file: str = ""  # where `labels` were read, relative to the image's directory
    label_digests: tuple[str, ...] = ()  # of every set of labels that the image has had
    file_stamp: tuple[int, ...] = field(default=(), compare=False)  # `read_file_stamp` when `digest` was computed

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", self.digest)
        if not self.group:
            object.__setattr__(self, "group", self.id)
        if self.digest not in self.digests:
            object.__setattr__(self, "digests", (*self.digests, self.digest))

    @property
    def ground_truth(self) -> Labels | None:
        """None for predicted labels, and for points, which the losses and metrics would take for background."""
        if self.labels is None or self.provenance is Provenance.PREDICTED or len(self.labels.points):
            return None
        return self.labels

    @property
    def point_labels(self) -> Labels | None:
        """Labels that include points. Training first estimates a box for each."""
        has_points = self.labels is not None and len(self.labels.points) > 0
        return self.labels if has_points and self.provenance is not Provenance.PREDICTED else None

    def has_current_file(self) -> bool:
        """Whether the path still holds `digest`. The file is read only if its size or timestamps have changed."""
        try:
            return (
                read_file_stamp(self.image.path) == self.file_stamp
                or compute_file_digest(self.image.path) == self.digest
            )
        except OSError:
            return False

    def verify_file(self) -> None:
        """Raise unless the file is still the one that was imported."""
        from densecount.core.images import read_image_size  # Pillow is slow to import, and `info` needs none of it

        read_image_size(self.image.path)
        if compute_file_digest(self.image.path) != self.digest:
            raise ImageError(self.image.path, "the file has changed since it was imported")


def read_file_stamp(path: Path) -> tuple[int, ...]:
    """With `st_ctime_ns`, because metadata editors can restore `st_mtime_ns`."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Index:
    classes: tuple[str, ...] = ()  # those that occur in the ground truth of `entries`
    entries: tuple[Entry, ...] = ()
    is_sample: bool = False
    sources: Mapping[str, list[str]] = field(default_factory=dict)  # each with the failures of its last import
    removed: tuple[Entry, ...] = ()  # images whose files were deleted or replaced, kept in case they return
    declared_classes: tuple[str, ...] = ()  # in the label files' order, used or not
    class_ids: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # by label format, then class name

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        images_by_split = {
            DatasetSplit.TRAIN: dataset.labelled + dataset.unlabelled,
            DatasetSplit.VALIDATION: dataset.validation,
            DatasetSplit.TEST: dataset.test,
        }
        entries = (
            Entry(
                ImageInfo(image.path, image.size),
                compute_file_digest(image.path),
                split,
                getattr(image, "labels", None),
            )
            for split, images in images_by_split.items()
            for image in images
        )
        return cls(dataset.classes, tuple(entries), dataset.is_sample)

    @property
    def records(self) -> tuple[Entry, ...]:
        """Every image that the workspace has had."""
        return self.entries + self.removed

    @property
    def all_classes(self) -> tuple[str, ...]:
        """The names that the class indices of any record refer to: `classes`, then the other declared ones."""
        return tuple(dict.fromkeys(self.classes + self.declared_classes))

    def replace_records(self, records: Sequence[Entry]) -> Self:
        """`records` has an updated record for each of `self.records`, in order."""
        return replace(self, entries=tuple(records[: len(self.entries)]), removed=tuple(records[len(self.entries) :]))

    def get_labelled_entries(self, split: DatasetSplit) -> list[Entry]:
        return [entry for entry in self.entries if entry.split is split and entry.ground_truth is not None]

    def get_dataset(self) -> Dataset:
        return Dataset(
            classes=self.classes,
            labelled=_create_labelled_images(self.get_labelled_entries(DatasetSplit.TRAIN)),
            unlabelled=self._get_unlabelled_images(),
            validation=_create_labelled_images(self.get_labelled_entries(DatasetSplit.VALIDATION)),
            test=_create_labelled_images(self.get_labelled_entries(DatasetSplit.TEST)),
            unlabelled_test=tuple(
                e.image for e in self.entries if e.ground_truth is None and e.split is DatasetSplit.TEST
            ),
            is_sample=self.is_sample,
        )

    def get_dataset_with_points(self) -> Dataset:
        """For previews and conversion: images with points are labelled, and class indices refer to `all_classes`."""
        labelled: dict[DatasetSplit, list[Entry]] = {split: [] for split in DatasetSplit}
        unlabelled: list[Entry] = []
        for entry in self.entries:
            has_labels = entry.ground_truth is not None or entry.point_labels is not None
            (labelled[entry.split] if has_labels else unlabelled).append(entry)
        return Dataset(
            classes=self.all_classes,
            labelled=_create_labelled_images(labelled[DatasetSplit.TRAIN]),
            unlabelled=tuple(entry.image for entry in unlabelled if entry.split is not DatasetSplit.TEST),
            validation=_create_labelled_images(labelled[DatasetSplit.VALIDATION]),
            test=_create_labelled_images(labelled[DatasetSplit.TEST]),
            unlabelled_test=tuple(entry.image for entry in unlabelled if entry.split is DatasetSplit.TEST),
            is_sample=self.is_sample,
        )

    def get_training_data(self, split: LabelRatio | None) -> TrainingData:
        """The only path by which training reads the dataset."""
        labelled, validation, hidden = (
            self.get_labelled_entries(DatasetSplit.TRAIN),
            self.get_labelled_entries(DatasetSplit.VALIDATION),
            [],
        )
        if split and split.is_hiding_labels:
            visible_groups = split.select_digests({entry.group for entry in labelled})
            hidden = [entry.image for entry in labelled if entry.group not in visible_groups]
            labelled, validation = [entry for entry in labelled if entry.group in visible_groups], []
        return TrainingData(
            classes=self.classes,
            labelled=_create_labelled_images(labelled, for_losses=True),
            unlabelled=(*hidden, *self._get_unlabelled_images()),
            validation=_create_labelled_images(validation),
            groups={entry.image.path: entry.group for entry in self.entries if entry.split is not DatasetSplit.TEST},
        )

    def _get_unlabelled_images(self) -> tuple[ImageInfo, ...]:
        return tuple(e.image for e in self.entries if e.ground_truth is None and e.split is not DatasetSplit.TEST)


def _create_labelled_images(entries: Iterable[Entry], *, for_losses: bool = False) -> tuple[LabelledImage, ...]:
    # Labels are copied, because a slice of the index's arrays references all of them, including hidden ones.
    copies = ((e.image, e.labels[np.arange(len(e.labels))]) for e in entries if e.labels is not None)
    return tuple(
        LabelledImage(image.path, image.size, labels.append_ignored_as_crowd() if for_losses else labels)
        for image, labels in copies
    )
