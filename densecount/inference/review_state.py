"""What a review stores: a photo's candidates and the user's edits. Both serialise to JSON without loss."""

import base64
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from densecount.core.detections import Detections
from densecount.inference.card import ModelCard
from densecount.inference.descriptors import compute_descriptors
from densecount.inference.multiscale import Prediction
from densecount.inference.propagation import EMBEDDING_PRIOR, PATCH_PRIOR, Prior
from densecount.inference.source import ImageSource

Box = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
LEADING_COLUMN_COUNT = 6  # the box, the score and the class index


class Candidates(BaseModel, frozen=True):
    """A model's detections in one photo, down to a low score. No edit changes them."""

    card: ModelCard
    image_size: tuple[PositiveInt, PositiveInt]
    threshold: float = Field(ge=0, le=1)
    rejection_reason: str | None
    sharpness: float = Field(default=1, gt=0, le=1)
    prior: Prior = PATCH_PRIOR
    column_count: int = Field(ge=LEADING_COLUMN_COUNT)
    rows: str  # little-endian float32 in Base64: the leading columns, then the descriptor

    @classmethod
    def from_prediction(cls, prediction: Prediction, source: ImageSource, card: ModelCard, threshold: float) -> Self:
        detections = prediction.detections
        descriptors = compute_descriptors(source, detections, threshold)
        table = np.column_stack([detections.boxes, detections.scores, detections.classes, descriptors]).astype("<f4")
        return cls(
            card=card.model_copy(update={"training": None}),
            image_size=source.size,
            threshold=threshold,
            rejection_reason=prediction.rejection_reason,
            sharpness=prediction.sharpness,
            prior=PATCH_PRIOR if detections.embeddings is None else EMBEDDING_PRIOR,
            column_count=table.shape[1],
            rows=base64.b64encode(table.tobytes()).decode(),
        )

    @cached_property
    def detections(self) -> Detections:
        """Their `embeddings` are the descriptors."""
        table = np.frombuffer(base64.b64decode(self.rows, validate=True), "<f4").reshape(-1, self.column_count)
        if not np.isfinite(table).all() or not np.isin(table[:, 5], range(len(self.card.classes))).all():
            raise ValueError("rows must be finite, with class indices of the card")
        descriptors = table[:, LEADING_COLUMN_COUNT:].copy()
        return Detections(table[:, :4].copy(), table[:, 4].copy(), table[:, 5].astype(np.int64), descriptors)


class Edit(BaseModel, frozen=True):
    """The explicit state of one mark. It replaces any earlier edit of that mark."""

    mark_id: NonNegativeInt  # a candidate's index, or the next free id for a box that the user adds
    is_counted: bool
    box: Box
    class_name: Annotated[str, Field(min_length=1)]


class ReviewState(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    candidates: Candidates
    edits: tuple[Edit, ...] = ()
    undone_edits: tuple[Edit, ...] = ()  # in the order in which redo applies them

    @model_validator(mode="after")
    def validate_mark_ids(self) -> Self:
        mark_count = len(self.candidates.detections)
        for edit in self.edits + self.undone_edits:
            if edit.mark_id > mark_count:
                raise ValueError(f"mark_id={edit.mark_id} is not among the {mark_count} marks")
            mark_count = max(mark_count, edit.mark_id + 1)
        return self
