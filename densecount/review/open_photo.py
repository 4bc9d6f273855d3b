"""One photo as the page shows it: its saved edits or fresh marks, with its labels in the annotation store."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from densecount.core.boxes import Size, rescale_boxes
from densecount.errors import UsageError
from densecount.inference.regions import Region
from densecount.inference.result import Count
from densecount.review import edits
from densecount.review.photos import Photo
from densecount.review.records import PhotoRecord, Point, Polygon, Scale
from densecount.review.stored_labels import StoredPhoto
from densecount.workflows.review import Review
from densecount.workflows.review_transfer import (
    apply_known_marks,
    create_empty_review,
    get_only_class,
    rename_only_class,
)
from densecount.workspace.index import Provenance

PhotoState = Literal["predicted", "edited", "imported", "confirmed"]
PARTIAL_LABELS_WARNING = "part of the photo is not labelled, so the count may be too low"


@dataclass(frozen=True, eq=False)
class OpenPhoto:
    """Immutable, so that an edit that cannot be saved leaves no trace."""

    photo: Photo
    digest: str  # of the current file
    record: PhotoRecord  # in pixels of the current file
    review: Review
    stored: StoredPhoto
    revision: str = ""

    @property
    def has_changed_file(self) -> bool:
        return self.record.digest != self.digest

    @property
    def has_changed_labels(self) -> bool:
        """Whether the store has labels that the marks did not start from."""
        return self.stored.label_digest not in ("", self.record.label_digest)

    @property
    def has_edits(self) -> bool:
        return self.record.review_state is not None

    @cached_property
    def edit_count(self) -> int:
        return len(self.record.review_state["edits"]) if self.record.review_state else 0

    @property
    def can_undo(self) -> bool:
        return self.edit_count > self.record.fixed_edit_count

    @cached_property
    def renamable_class(self) -> str | None:
        """The detector's only class. A labelled photo has none, because its classes are those of the workspace."""
        return get_only_class(self.review) if self.stored.labels is None else None

    @property
    def state(self) -> PhotoState:
        if self.has_changed_file or (self.has_edits and not self.record.is_confirmed):
            return "edited"
        if self.stored.entry is None or self.stored.labels is None:
            return "edited" if self.has_edits else "predicted"
        return "confirmed" if self.stored.entry.provenance is Provenance.CONFIRMED else "imported"

    @cached_property
    def region(self) -> Region | None:
        return Region.parse_coordinates(self.record.region) if self.record.region else None

    @property
    def confirmed_regions(self) -> list[Region]:
        is_applicable = self.stored.label_digest == self.record.label_digest
        return [Region.parse_coordinates(polygon) for polygon in self.record.confirmed_regions if is_applicable]

    @cached_property
    def count(self) -> Count:
        count = self.review.count_region(self.region) if self.region else self.review.count
        if self.state == "confirmed" or not self.record.detector_key:  # the model's doubts do not apply to labels
            no_doubt = np.zeros(len(count), bool)
            is_partial = not self.region and self.stored.labels is not None and len(self.stored.labels.ignored)
            warnings = (PARTIAL_LABELS_WARNING,) if is_partial else ()
            return replace(count, is_doubtful=no_doubt, near_misses=count.near_misses[:0], warnings=warnings)
        return count

    @property
    def mm_per_pixel(self) -> float | None:
        scale = self.record.scale
        return scale.length_mm / math.dist(*scale.line) if scale else None

    def update_record(self, **changes: Any) -> Self:
        return replace(self, record=self.record.model_copy(update=changes))

    def replace_review(self, review: Review, **changes: Any) -> Self:
        return replace(self, review=review).update_record(
            review_state=review.get_state(), is_confirmed=False, **changes
        )

    def apply_mark_edit(self, edit: edits.MarkEdit) -> Self:
        review = copy.copy(self.review)
        match edit:
            case edits.AddObject():
                self._validate_inside_region((*edit.point, *edit.point))
                review.add_object(*edit.point, edit.class_name)
            case edits.AddBox():
                self._validate_inside_region(edit.box)
                review.add_box(edit.box, edit.class_name)
            case edits.JudgeMark():
                (review.accept_mark if edit.type == "accept" else review.reject_mark)(edit.mark_id)
            case edits.SetBox():
                self._validate_inside_region(edit.box)
                review.set_box(edit.mark_id, edit.box)
            case edits.SetClass():
                review.set_class(edit.mark_id, edit.class_name)
            case edits.MoveInHistory():
                if not (review.redo_edit() if edit.type == "redo" else self.can_undo and review.undo_edit()):
                    raise UsageError(f"there is nothing to {edit.type}")
        return self.replace_review(review)

    def rename_class(self, class_name: str) -> Self:
        if not self.renamable_class:
            raise UsageError("only the class of an unlabelled photo's one-class detector can be renamed")
        return self.replace_review(rename_only_class(self.review, class_name), has_chosen_class=True)

    def set_region(self, polygon: Polygon | None) -> Self:
        if polygon and Region.parse_coordinates(polygon).is_outside_image(self.record.size):
            raise UsageError("the region lies outside the photo")
        return self.update_record(region=polygon, is_confirmed=False)

    def set_scale(self, scale: Scale | None) -> Self:
        if scale and math.dist(*scale.line) < 1:
            raise UsageError("the scale's line is shorter than one pixel")
        return self.update_record(scale=scale)

    def _validate_inside_region(self, box: edits.Box) -> None:
        if self.region and not self.region.contains_centres(np.array([box], np.float32))[0]:
            raise UsageError("that is outside the region; remove the region to count there")


def rescale_record(record: PhotoRecord, size: Size) -> PhotoRecord:
    """The record for a file of another size. Its counted marks remain, without their history."""
    if record.size == size:
        return record

    def rescale_points(points: tuple[Point, ...]) -> tuple[Point, ...]:
        return tuple((x * size[0] / record.size[0], y * size[1] / record.size[1]) for x, y in points)

    changes: dict[str, Any] = {
        "size": size,
        "region": record.region and rescale_points(record.region),
        "scale": record.scale and record.scale.model_copy(update={"line": rescale_points(record.scale.line)}),
        "confirmed_regions": tuple(map(rescale_points, record.confirmed_regions)),
    }
    if record.review_state:
        count = Review.from_state(record.review_state).count
        boxes = rescale_boxes(count.boxes, record.size, size).clip(0, np.tile(size, 2)).tolist()
        marks = [(box, class_name, True) for box, class_name in zip(boxes, count.labels, strict=True)]
        review = apply_known_marks(create_empty_review(count.classes, size), marks)
        changes |= {"review_state": review.get_state(), "fixed_edit_count": len(marks)}
    return record.model_copy(update=changes)
