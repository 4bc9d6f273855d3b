"""Labels, images and datasets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from densecount.core.boxes import Boxes, Size, clip_boxes, rescale_boxes


@dataclass(frozen=True, eq=False)
class Labels:
    """The annotations of one image, in pixels of the upright, full-size image.

    The first four arrays have a row per box, and `len` and indexing refer to those rows. Indexing keeps every point and
    ignored region.
    """

    boxes: Boxes
    classes: NDArray[np.int64]  # indices into the dataset's class names
    crowd: NDArray[np.bool_]  # a region of objects of one class that have no individual boxes
    difficult: NDArray[np.bool_]  # Pascal VOC's flag: an object that the VOC metric ignores
    points: NDArray[np.float32]  # rows of (x, y): objects of unknown extent
    point_classes: NDArray[np.int64]
    ignored: Boxes  # regions that have no class, and are neither object nor background

    @classmethod
    def from_arrays(
        cls,
        boxes: ArrayLike,
        classes: ArrayLike = 0,
        crowd: ArrayLike = False,
        difficult: ArrayLike = False,
        *,
        points: ArrayLike = (),
        point_classes: ArrayLike = 0,
        ignored: ArrayLike = (),
    ) -> Self:
        """Build from lists or arrays. A scalar is broadcast to all boxes, or to all points."""
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        coordinates = np.asarray(points, np.float32).reshape(-1, 2)
        return cls(
            corners,
            np.full(len(corners), classes, np.int64),
            np.full(len(corners), crowd, bool),
            np.full(len(corners), difficult, bool),
            coordinates,
            np.full(len(coordinates), point_classes, np.int64),
            np.asarray(ignored, np.float32).reshape(-1, 4),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: NDArray[np.bool_] | NDArray[np.intp] | slice) -> Self:
        selected = self.boxes[index], self.classes[index], self.crowd[index], self.difficult[index]
        # Copied, because a view of the store's arrays would keep other images' labels reachable.
        return type(self)(*selected, self.points.copy(), self.point_classes.copy(), self.ignored.copy())

    @property
    def objects(self) -> Self:
        """The labels without crowd regions."""
        return self[~self.crowd]

    def rescale_coordinates(self, old_size: Size, new_size: Size) -> Self:
        if old_size == new_size:
            return self
        boxes, ignored = (
            clip_boxes(rescale_boxes(array, old_size, new_size), new_size) for array in (self.boxes, self.ignored)
        )
        points = self.points * np.divide(new_size, old_size, dtype=np.float32)
        return replace(self, boxes=boxes, points=points, ignored=ignored)

    def map_classes(self, new_indices: NDArray[np.int64]) -> Self:
        return replace(self, classes=new_indices[self.classes], point_classes=new_indices[self.point_classes])

    def append_ignored_as_crowd(self) -> Self:
        """Add a crowd row for each ignored region. The losses skip a crowd row's area for every class."""
        if not len(self.ignored):
            return self
        regions = Labels.from_arrays(self.ignored, crowd=True)
        columns = ("boxes", "classes", "crowd", "difficult")
        return replace(
            self, **{name: np.concatenate([getattr(self, name), getattr(regions, name)]) for name in columns}
        )


@dataclass(frozen=True, eq=False)
class ImageInfo:
    path: Path  # absolute
    size: Size  # of the upright image


@dataclass(frozen=True, eq=False)
class LabelledImage(ImageInfo):
    labels: Labels  # empty for an image known to contain no objects


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData:
    """The input of training and threshold calibration. Excludes test images, and labels hidden by the label ratio."""

    classes: tuple[str, ...]
    labelled: tuple[LabelledImage, ...] = ()
    unlabelled: tuple[ImageInfo, ...] = ()
    validation: tuple[LabelledImage, ...] = ()
    is_rendered: bool = False  # whether `labelled` contains rendered scenes instead of the user's images
    groups: Mapping[Path, str] = field(default_factory=dict)  # copies of an image share a value

    def get_group(self, image: ImageInfo) -> str:
        return self.groups.get(image.path) or str(image.path)

    def exclude_groups[T: ImageInfo](self, images: Iterable[T], excluded_images: Iterable[ImageInfo]) -> tuple[T, ...]:
        """`images` without `excluded_images` and their copies."""
        excluded_groups = set(map(self.get_group, excluded_images))
        return tuple(image for image in images if self.get_group(image) not in excluded_groups)

    def compute_mean_count(self) -> float | None:
        return sum(len(image.labels.objects) for image in self.labelled) / len(self.labelled) if self.labelled else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """All images imported into a workspace. Each is in exactly one of the five splits."""

    classes: tuple[str, ...]
    labelled: tuple[LabelledImage, ...] = ()
    unlabelled: tuple[ImageInfo, ...] = ()
    validation: tuple[LabelledImage, ...] = ()
    test: tuple[LabelledImage, ...] = ()
    unlabelled_test: tuple[ImageInfo, ...] = ()  # excluded from both evaluation and training
    is_sample: bool = False
