"""The statistics and problems of a dataset that `info` reports."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from densecount.core.boxes import Size, compute_areas
from densecount.core.dataset import Labels
from densecount.core.splits import DatasetSplit
from densecount.workspace.index import Entry, Index
from densecount.workspace.label_ratio import LabelRatio


@dataclass(frozen=True)
class Distribution:
    least: float
    median: float
    most: float


@dataclass(frozen=True)
class DatasetSummary:
    """The fields are the keys of `info --json`. Objects are those in the labelled training images."""

    labelled: int
    unlabelled: int
    validation: int
    test: int
    objects: int
    classes: tuple[str, ...]
    hidden: int  # training and validation images whose labels the split hides
    split: LabelRatio | None
    sample: bool
    held_out: int  # test images that `import` selected
    negatives: int  # labelled training images without objects
    with_points: int  # labelled training images with points
    per_class: dict[str, int]
    objects_per_photo: Distribution | None
    object_size: Distribution | None  # the side of a square as large as the box, in pixels
    photo_sizes: tuple[Size, ...]  # the smallest and the largest
    problems: tuple[str, ...]


def summarise_dataset(index: Index, split: LabelRatio | None) -> DatasetSummary:
    visible = index.get_training_data(split)
    point_counts = Counter(entry.split for entry in index.entries if entry.point_labels is not None)
    all_point_labels = [(e.split, e.point_labels) for e in index.entries if e.point_labels is not None]
    labels = [image.labels for image in visible.labelled]
    labels += [each for image_split, each in all_point_labels if image_split is DatasetSplit.TRAIN]
    counts = [len(each) - int(each.crowd.sum()) + len(each.points) for each in labels]
    labels.append(Labels.from_arrays([]))  # np.concatenate requires one array
    is_object = ~np.concatenate([each.crowd for each in labels])
    classes = np.concatenate([each.classes for each in labels])[is_object]
    classes = np.concatenate([classes, *(each.point_classes for each in labels)])
    class_counts = np.bincount(classes, minlength=len(index.all_classes)).tolist()
    class_indices = set(range(len(index.classes)))
    class_indices.update(*([*each.classes.tolist(), *each.point_classes.tolist()] for _, each in all_point_labels))
    per_class = {index.all_classes[class_index]: class_counts[class_index] for class_index in sorted(class_indices)}
    boxed_count = len(index.get_labelled_entries(DatasetSplit.TRAIN)) + len(
        index.get_labelled_entries(DatasetSplit.VALIDATION)
    )
    sizes = sorted({entry.image.size for entry in index.entries}, key=lambda size: (size[0] * size[1], size))
    return DatasetSummary(
        labelled=len(counts),
        unlabelled=len(visible.unlabelled) - point_counts[DatasetSplit.TRAIN] - point_counts[DatasetSplit.VALIDATION],
        validation=len(visible.validation) + point_counts[DatasetSplit.VALIDATION],
        test=len(index.get_labelled_entries(DatasetSplit.TEST)) + point_counts[DatasetSplit.TEST],
        objects=sum(counts),
        classes=tuple(per_class),
        hidden=boxed_count - len(visible.labelled) - len(visible.validation),
        split=split,
        sample=index.is_sample,
        held_out=sum(entry.is_held_out for entry in index.get_labelled_entries(DatasetSplit.TEST)),
        negatives=counts.count(0),
        with_points=point_counts[DatasetSplit.TRAIN],
        per_class=per_class,
        objects_per_photo=_summarise_values(counts),
        object_size=_summarise_values(
            np.sqrt(compute_areas(np.concatenate([each.boxes for each in labels])))[is_object]
        ),
        photo_sizes=(*sizes[:1], *sizes[-1:]),
        problems=(
            *_describe_leakage(index),
            *_describe_class_problems(index, tuple(per_class)),
            *_describe_missing_files(index.entries),
            *(line for lines in index.sources.values() for line in lines),
        ),
    )


def _summarise_values(values: ArrayLike) -> Distribution | None:
    ordered = np.sort(values)  # np.median would import numpy.ma, which is slow
    if not len(ordered):
        return None
    median = (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    return Distribution(*(round(float(value), 1) for value in (ordered[0], median, ordered[-1])))


def _describe_leakage(index: Index) -> list[str]:
    groups = defaultdict(list)
    for entry in index.entries:
        groups[entry.group].append(entry)
    ordered = (sorted(group, key=lambda entry: entry.split) for group in groups.values() if len(group) > 1)
    return [
        f"the {last.split.name.lower()} photo {last.image.path} and the {first.split.name.lower()} photo "
        f"{first.image.path} are copies of one photo, which inflates the scores; remove one and import again"
        for first, *_, last in ordered
        if first.split is not last.split
    ]


def _describe_class_problems(index: Index, used_classes: Sequence[str]) -> list[str]:
    is_trained = np.zeros(len(index.classes), bool)
    for entry in index.get_labelled_entries(DatasetSplit.TRAIN):
        if entry.labels:
            is_trained[entry.labels.classes] = True
    untrained = [name for name, has_boxes in zip(index.classes, is_trained, strict=True) if not has_boxes]
    spellings = defaultdict(list)
    for name in used_classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(" .,;")].append(name)
    problems = [
        f"the classes {' and '.join(names)} look alike, but are counted apart; spell them alike if they are one"
        for names in spellings.values()
        if len(names) > 1
    ]
    if untrained and is_trained.any():
        problems.append(f"no training photo has these classes, so check their spelling: {', '.join(untrained)}")
    return problems


def _describe_missing_files(entries: Sequence[Entry]) -> list[str]:
    # Unlike Path.exists, this does not raise on a directory without search permission.
    paths = (entry.image.path for entry in entries if not os.path.exists(entry.image.path))  # noqa: PTH110
    return [f"{path} is no longer there; put it back, or import its directory again" for path in paths]
