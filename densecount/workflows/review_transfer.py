"""Starting a review from marks that are already known: a photo's labels, or the corrections of an earlier review."""

from collections.abc import Sequence

import numpy as np

from densecount.core.boxes import Boxes, Size, clip_boxes
from densecount.core.dataset import Labels
from densecount.core.overlaps import match_boxes
from densecount.inference.card import ModelCard
from densecount.inference.resize import Square
from densecount.inference.review_state import LEADING_COLUMN_COUNT, Candidates, Edit, ReviewState
from densecount.workflows.review import Review

SAME_OBJECT_IOU = 0.3
POINT_BOX_FRACTION = 0.02  # of the image's shorter side

KnownMark = tuple[Sequence[float], str, bool]  # the box, the class name, and whether it is counted


def create_point_boxes(labels: Labels, image_size: Size) -> Boxes:
    """The square that stands for each point label in a review."""
    radius = np.float32(max(1, POINT_BOX_FRACTION * min(image_size) / 2))
    return clip_boxes(np.hstack([labels.points - radius, labels.points + radius]), image_size)


def convert_labels_to_marks(labels: Labels, class_names: Sequence[str], image_size: Size) -> list[KnownMark]:
    boxes = np.vstack([labels.objects.boxes, create_point_boxes(labels, image_size)])
    classes = np.concatenate([labels.objects.classes, labels.point_classes])
    return [(box, class_names[index], True) for box, index in zip(boxes.tolist(), classes.tolist(), strict=True)]


def create_empty_review(class_names: Sequence[str], image_size: Size) -> Review:
    """A review without candidates, so that no edit propagates."""
    candidates = Candidates(
        card=ModelCard(classes=tuple(class_names), resize=Square(side=32), threshold=0.5, usually_cut=True),
        image_size=image_size,
        threshold=0.5,
        rejection_reason=None,
        column_count=LEADING_COLUMN_COUNT,
        rows="",
    )
    return Review.from_state(ReviewState(candidates=candidates).model_dump())


def apply_known_marks(review: Review, marks: Sequence[KnownMark]) -> Review:
    """A review of the same candidates, with one edit for each mark. A mark replaces the candidate that it overlaps."""
    candidates = Candidates.model_validate(review.get_state()["candidates"])
    detections = candidates.detections
    boxes = np.array([box for box, _, _ in marks], np.float32).reshape(-1, 4)
    candidate_ids = np.full(len(marks), -1)
    # Counted candidates go first: one that stayed beside its mark would count the object twice.
    is_counted = detections.scores >= candidates.threshold
    for ids in np.flatnonzero(is_counted), np.flatnonzero(~is_counted):
        unmatched = np.flatnonzero(candidate_ids < 0)
        rows, columns = match_boxes(boxes[unmatched], detections.boxes[ids], SAME_OBJECT_IOU)
        candidate_ids[unmatched[rows]] = ids[columns]
    candidate_ids[candidate_ids < 0] = len(detections) + np.arange((candidate_ids < 0).sum())
    edits = (
        Edit(mark_id=mark_id, is_counted=is_object, box=(x1, y1, x2, y2), class_name=class_name)
        for mark_id, ((x1, y1, x2, y2), class_name, is_object) in zip(candidate_ids.tolist(), marks, strict=True)
    )
    return Review.from_state(ReviewState(candidates=candidates, edits=tuple(edits)).model_dump())


def get_only_class(review: Review) -> str | None:
    """The detector's class, or None if it has several."""
    name, *others = review.get_state()["candidates"]["card"]["classes"]
    return None if others else str(name)


def rename_only_class(review: Review, new_name: str) -> Review:
    """The same marks and history, with `new_name` for the class of a detector that has only one."""
    old_name, state = get_only_class(review), review.get_state()
    if old_name is None:
        return review
    state["candidates"]["card"]["classes"] = [new_name]
    for edit in *state["edits"], *state["undone_edits"]:
        if edit["class_name"] == old_name:
            edit["class_name"] = new_name
    return Review.from_state(state)


def adopt_workspace_class(review: Review, workspace_classes: Sequence[str]) -> Review:
    """A detector's only class takes the name of the workspace's only class, so that Confirm adds no second one."""
    is_unused = len(workspace_classes) == 1 and workspace_classes[0] not in review.count.classes
    return rename_only_class(review, workspace_classes[0]) if is_unused else review
