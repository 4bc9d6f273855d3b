"""Keeping images out of training: labelled ones to compare networks on, and unlabelled ones to calibrate on.

Regions of the training images are no substitute. A small network scores far higher on them than on other images.
For the same reason, an image leaves training together with its copies.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from densecount.core.dataset import ImageInfo, LabelledImage, TrainingData
from densecount.evaluation.calibration import has_sufficient_validation, sample_images

LABELLED_IMAGES_PER_HELD_OUT_IMAGE, MAX_IMAGE_COUNT = 8, 10
UNLABELLED_IMAGES_PER_UNSEEN_IMAGE, MIN_UNSEEN_COUNT, MAX_UNSEEN_COUNT = 4, 2, 8


@dataclass(frozen=True)
class HoldOut:
    images: tuple[LabelledImage, ...]
    remaining: tuple[LabelledImage, ...]  # of `TrainingData.labelled`


def hold_out_images(data: TrainingData) -> HoldOut | None:
    """The validation images, or else labelled images of typical counts. None if every image is needed for a class."""
    if any(len(image.labels.objects) for image in data.validation):
        return HoldOut(sample_images(data.validation, len(data.classes), MAX_IMAGE_COUNT), data.labelled)
    groups = _group_images(data, data.labelled)
    classes = {group: {each for image in group for each in image.labels.objects.classes.tolist()} for group in groups}
    group_counts = Counter(class_index for each in classes.values() for class_index in each)
    candidates = {max(group, key=_count_objects): classes[group] for group in groups if classes[group]}
    median_count = np.median([*map(_count_objects, candidates)])
    limit = min(max(1, round(len(groups) / LABELLED_IMAGES_PER_HELD_OUT_IMAGE)), MAX_IMAGE_COUNT)
    images: list[LabelledImage] = []
    for image in sorted(candidates, key=lambda image: abs(_count_objects(image) - median_count)):
        if len(images) < limit and all(group_counts[each] > 1 for each in candidates[image]):
            images.append(image)
            group_counts.subtract(candidates[image])
    return HoldOut(tuple(images), data.exclude_groups(data.labelled, images)) if images else None


def select_unseen_images(data: TrainingData) -> tuple[ImageInfo, ...]:
    """Evenly spaced unlabelled images. None are needed beside sufficient validation images."""
    groups = _group_images(data, data.exclude_groups(data.unlabelled, data.labelled))
    count = min(len(groups) // UNLABELLED_IMAGES_PER_UNSEEN_IMAGE, MAX_UNSEEN_COUNT)
    if count < MIN_UNSEEN_COUNT or has_sufficient_validation(data):
        return ()
    return tuple(groups[(2 * index + 1) * len(groups) // (2 * count)][0] for index in range(count))


def _group_images[T: ImageInfo](data: TrainingData, images: Iterable[T]) -> list[tuple[T, ...]]:
    groups: dict[str, list[T]] = {}
    for image in images:
        groups.setdefault(data.get_group(image), []).append(image)
    return [*map(tuple, groups.values())]


def _count_objects(image: LabelledImage) -> int:
    return len(image.labels.objects)
