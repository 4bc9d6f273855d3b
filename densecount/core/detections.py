"""A model's detections in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from densecount.core.boxes import Boxes

# The minimum score in the papers' evaluation, and so the lowest count threshold that calibration considers.
SCORE_FLOOR = 0.03


@dataclass(frozen=True, eq=False)
class Detections:
    """Arrays with a row per object. `len()` is the count."""

    boxes: Boxes
    scores: NDArray[np.float32]  # 0 to 1
    classes: NDArray[np.int64]  # indices into the model's class names
    embeddings: NDArray[np.float32] | None = None  # a feature vector for each object, if the backend provides them

    def __post_init__(self) -> None:
        row_count = len(self.scores)
        if self.boxes.shape != (row_count, 4) or self.classes.shape != (row_count,):
            raise ValueError(
                f"expected boxes of shape ({row_count}, 4) and classes of shape ({row_count},), "
                f"got {self.boxes.shape} and {self.classes.shape}"
            )
        if self.embeddings is not None and self.embeddings.shape[:-1] != (row_count,):
            raise ValueError(f"expected embeddings of shape ({row_count}, features), got {self.embeddings.shape}")

    @classmethod
    def from_arrays(cls, boxes: ArrayLike = (), scores: ArrayLike = 1.0, classes: ArrayLike = 0) -> Self:
        """Build from lists or arrays. A scalar is broadcast to all boxes."""
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        return cls(corners, np.full(len(corners), scores, np.float32), np.full(len(corners), classes, np.int64))

    @classmethod
    def concatenate_detections(cls, chunks: Sequence[Self]) -> Self:
        """The result has embeddings if every chunk that is not empty has them."""
        embeddings = [chunk.embeddings for chunk in chunks if len(chunk) and chunk.embeddings is not None]
        has_embeddings = embeddings and sum(map(len, embeddings)) == sum(map(len, chunks))
        return cls(
            np.concatenate([chunk.boxes for chunk in chunks]),
            np.concatenate([chunk.scores for chunk in chunks]),
            np.concatenate([chunk.classes for chunk in chunks]),
            np.concatenate(embeddings) if has_embeddings else None,
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: NDArray[np.bool_] | NDArray[np.intp] | slice) -> Self:
        embeddings = None if self.embeddings is None else self.embeddings[index]
        return type(self)(self.boxes[index], self.scores[index], self.classes[index], embeddings)

    def remove_rows(self, rows: NDArray[np.intp]) -> Self:
        return self[np.setdiff1d(np.arange(len(self)), rows)]

    def filter_by_score(self, min_score: float) -> Self:
        return self[self.scores >= min_score]

    def sort_by_score(self) -> Self:
        return self[np.argsort(-self.scores, kind="stable")]

    def replace_boxes(self, boxes: Boxes) -> Self:
        return replace(self, boxes=boxes)
