"""The JSON that describes one photo to the page."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from densecount.errors import UsageError
from densecount.inference.corrections import Mark
from densecount.inference.overlay import sort_in_reading_order
from densecount.inference.result import NO_DETECTIONS_WARNING, OUT_OF_DISTRIBUTION_WARNING
from densecount.review.detectors import Detector
from densecount.review.open_photo import OpenPhoto
from densecount.workflows.confirmation import mark_generated_regions

HISTOGRAM_BIN_COUNT = 16


def build_photo_view(opened: OpenPhoto, detector: Detector, changed_ids: Sequence[int] = ()) -> dict[str, Any]:
    record, review, count, examples = opened.record, opened.review, opened.count, detector.examples
    class_names = list(dict.fromkeys([*count.classes, *opened.stored.class_names]))
    marks = _build_marks(opened, class_names)
    uncertain_ids = {mark["id"] for mark in marks if mark["kind"] in ("doubtful", "near_miss")}
    changes = _select_in_region(opened, _get_existing_marks(opened, changed_ids))
    return {
        "id": opened.photo.id,
        "name": opened.photo.name,
        "digest": opened.digest[:16],
        "revision": opened.revision,
        "size": record.size,
        "state": opened.state,
        "is_test": opened.stored.is_test,
        "count": len(count),
        "classes": [{"name": name, "count": count.per_class.get(name, 0)} for name in class_names],
        "renamable_class": opened.renamable_class,
        "marks": marks,
        "uncertain_ids": [mark_id for mark_id in review.uncertain_ids if mark_id in uncertain_ids],
        "changes": [
            {"id": mark.id, "box": mark.box, "is_counted": mark.is_counted, "is_explicit": mark.is_explicit}
            for mark in changes
        ],
        "can_undo": opened.can_undo,
        "can_redo": review.can_redo,
        "has_edits": opened.has_edits,
        "has_changed_file": opened.has_changed_file,
        "has_changed_labels": opened.has_changed_labels,
        "warnings": count.warnings,
        "needs_examples": not {NO_DETECTIONS_WARNING, OUT_OF_DISTRIBUTION_WARNING}.isdisjoint(count.warnings),
        "origin": record.origin,
        "detector": detector.description,
        "is_from_detector": record.detector_key == detector.key,
        "has_examples": examples is not None,
        "examples": examples.boxes if examples and examples.photo_id == opened.photo.id else [],
        "region": record.region,
        "scale": record.scale and record.scale.model_dump(),
        "histogram": _build_histogram(opened),
        "excluded_areas": _build_excluded_areas(opened),
    }


def _get_existing_marks(opened: OpenPhoto, mark_ids: Sequence[int]) -> list[Mark]:
    """Undoing an added box leaves its id without a mark."""
    marks = []
    for mark_id in mark_ids:
        with suppress(UsageError):
            marks.append(opened.review.get_mark(mark_id))
    return marks


def _select_in_region(opened: OpenPhoto, marks: list[Mark]) -> list[Mark]:
    if not opened.region:
        return marks
    is_inside = opened.region.contains_centres(np.array([mark.box for mark in marks], np.float32).reshape(-1, 4))
    return [mark for mark, is_selected in zip(marks, is_inside, strict=True) if is_selected]


def _build_marks(opened: OpenPhoto, class_names: list[str]) -> list[dict[str, Any]]:
    """A counted mark has its number in the annotated image, and any other has 0."""
    numbers_by_box = defaultdict(list)
    for number, box in enumerate(opened.count.boxes[sort_in_reading_order(opened.count)[0]].tolist(), 1):
        numbers_by_box[tuple(box)].append(number)
    is_confirmed, class_indices = opened.state == "confirmed", {name: index for index, name in enumerate(class_names)}

    def get_kind(mark: Mark) -> str:
        if mark.is_explicit:
            return "checked" if mark.is_counted else "removed"
        if mark.is_counted:
            return "doubtful" if mark.is_doubtful and not is_confirmed else "counted"
        return "near_miss"

    marks = [mark for mark in _select_in_region(opened, opened.review.marks) if mark.is_counted or not is_confirmed]
    boxes = np.array([mark.box for mark in marks]).round(2).tolist()
    return [
        {
            "id": mark.id,
            "box": box,
            "kind": get_kind(mark),
            "class_index": class_indices[mark.class_name],
            "number": numbers_by_box[mark.box].pop() if mark.is_counted else 0,
        }
        for mark, box in zip(marks, boxes, strict=True)
    ]


def _build_histogram(opened: OpenPhoto) -> dict[str, Any] | None:
    if not len(opened.count):
        return None
    sizes = opened.count.sizes.astype(np.float64).round(2) * (opened.mm_per_pixel or 1)
    median = float(np.median(sizes))
    size_range = min(sizes.min(), 0.9 * median), max(sizes.max(), 1.1 * median)
    counts, edges = np.histogram(sizes, HISTOGRAM_BIN_COUNT, size_range)
    return {"counts": counts.tolist(), "edges": edges.tolist(), "median": median}


def _build_excluded_areas(opened: OpenPhoto) -> list[dict[str, Any]]:
    """The crowd and ignored regions of the stored labels, which Confirm keeps."""
    if (labels := opened.stored.labels) is None:
        return []
    crowds = labels[labels.crowd]
    ignored = labels.ignored[~mark_generated_regions(labels, opened.confirmed_regions, opened.record.size)]
    names = [f"crowd of {opened.stored.class_names[index]}" for index in crowds.classes] + ["ignored"] * len(ignored)
    boxes = np.vstack([crowds.boxes, ignored]).tolist()
    return [{"box": box, "name": name} for box, name in zip(boxes, names, strict=True)]
