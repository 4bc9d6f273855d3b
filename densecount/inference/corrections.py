"""A photo's marks after a sequence of edits. They depend on nothing but the candidates and the edits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import compute_centres, expand_boxes
from densecount.core.detections import Detections
from densecount.core.overlaps import Indices, find_overlapping_pairs
from densecount.inference.count_range import get_doubtful_threshold, get_near_miss_threshold
from densecount.inference.multiscale import Prediction
from densecount.inference.propagation import compute_logit, compute_sigmoid, propagate_labels
from densecount.inference.regions import Region
from densecount.inference.result import Count, Rejection
from densecount.inference.review_state import Box, Candidates, Edit
from densecount.inference.scale_search import DUPLICATE_INSET

MAX_REJECTED_SCORE = 0.95  # as a fraction of the threshold
NEIGHBOUR_COUNT = 5  # the nearest counted marks, which give an added object its size and class
DEFAULT_BOX_FRACTION = 0.05  # of the image's shorter side: the size of an added object without any neighbour
MATCH_RADIUS = 0.3  # a point selects a candidate whose centre is within this fraction of its width and height
EDITED_MATCH_RADIUS = 0.2  # for a removed mark, whose box may have been the error


class Mark(NamedTuple):
    id: int
    box: Box
    score: float  # after propagation. An explicit mark's is 1 or 0
    class_name: str
    is_counted: bool
    is_explicit: bool  # whether an edit names it
    is_doubtful: bool  # counted, with a score just above the threshold
    is_near_miss: bool  # not counted, with a score just below the threshold


@dataclass(frozen=True, eq=False)
class CorrectedDetections:
    """Arrays with a row for each mark id: the candidates, then the boxes that the user added."""

    candidates: Candidates
    detections: Detections
    class_names: tuple[str, ...]  # the model's, then those that the edits introduce
    is_explicit: NDArray[np.bool_]

    @classmethod
    def apply_edits(cls, candidates: Candidates, edits: Sequence[Edit]) -> Self:
        predicted, threshold = candidates.detections, candidates.threshold
        latest_edits: dict[int, Edit] = {}  # in the order of each mark's last edit
        for edit in edits:
            latest_edits.pop(edit.mark_id, None)
            latest_edits[edit.mark_id] = edit
        ids, explicit = list(latest_edits), latest_edits.values()
        class_names = tuple(dict.fromkeys([*candidates.card.classes, *(edit.class_name for edit in explicit)]))
        initial_scores = (
            _demote_scores(predicted.scores, threshold) if candidates.rejection_reason else predicted.scores
        )
        labels = {edit.mark_id: edit.is_counted for edit in explicit if edit.mark_id < len(predicted)}
        scores = initial_scores
        if labels:
            assert predicted.embeddings is not None
            margins = compute_logit(scores) - compute_logit(threshold)
            margins = propagate_labels(predicted.embeddings, margins, labels, candidates.prior)
            scores = compute_sigmoid(margins + compute_logit(threshold)).astype(np.float32)
        added = Detections.from_arrays(np.zeros((len(ids) - len(labels), 4)))
        detections = Detections.concatenate_detections([Detections(predicted.boxes, scores, predicted.classes), added])
        is_explicit = np.zeros(len(detections), bool)
        if ids:
            is_explicit[ids] = True
            detections.boxes[ids] = [edit.box for edit in explicit]
            detections.scores[ids] = [edit.is_counted for edit in explicit]
            detections.classes[ids] = [class_names.index(edit.class_name) for edit in explicit]
            # Propagation must not count an object twice, or count a removed object through another candidate.
            promoted = np.flatnonzero(
                (scores >= threshold) & (initial_scores < threshold) & ~is_explicit[: len(predicted)]
            )
            duplicates = _find_duplicates(detections, promoted, is_explicit | (detections.scores >= threshold))
            detections.scores[duplicates] = initial_scores[duplicates]
        return cls(candidates, detections, class_names, is_explicit)

    @cached_property
    def is_counted(self) -> NDArray[np.bool_]:
        scores = self.detections.scores
        return np.where(self.is_explicit, scores > 0, scores >= self.candidates.threshold)

    @cached_property
    def is_doubtful(self) -> NDArray[np.bool_]:
        max_score = get_doubtful_threshold(self.candidates.threshold, self.candidates.card)
        return self.is_counted & ~self.is_explicit & (self.detections.scores < max_score)

    @cached_property
    def is_near_miss(self) -> NDArray[np.bool_]:
        min_score = get_near_miss_threshold(self.candidates.threshold)
        return ~self.is_counted & ~self.is_explicit & (self.detections.scores >= min_score)

    def get_marks(self, ids: Indices) -> list[Mark]:
        detections = self.detections[ids]
        flags = self.is_counted, self.is_explicit, self.is_doubtful, self.is_near_miss
        columns = (
            ids.tolist(),
            map(tuple, detections.boxes.tolist()),
            detections.scores.tolist(),
            [self.class_names[index] for index in detections.classes.tolist()],
            *(values[ids].tolist() for values in flags),
        )
        return list(map(Mark._make, zip(*columns, strict=True)))

    def sort_uncertain_ids(self) -> Indices:
        """The doubtful marks and near misses, by the distance of their score from the threshold."""
        ids = np.flatnonzero(self.is_doubtful | self.is_near_miss)
        margins = compute_logit(self.detections.scores[ids]) - compute_logit(self.candidates.threshold)
        return ids[np.argsort(np.abs(margins), kind="stable")]

    def find_changed_ids(self, previous: Self) -> Indices:
        """The marks that only one of the two counts, or that both count with another box or class."""
        shorter, longer = sorted([self, previous], key=lambda corrected: len(corrected.detections))
        length, is_changed = len(shorter.detections), longer.is_counted.copy()
        first_names, second_names = (
            np.array(corrected.class_names, object)[corrected.detections.classes[:length]]
            for corrected in (shorter, longer)
        )
        is_modified = (shorter.detections.boxes != longer.detections.boxes[:length]).any(1)
        is_changed[:length] ^= shorter.is_counted
        is_changed[:length] |= shorter.is_counted & (is_modified | (first_names != second_names))
        return np.flatnonzero(is_changed)

    def build_count(self, region: Region | None = None) -> Count:
        candidates, boxes = self.candidates, self.detections.boxes
        is_selected = region.contains_centres(boxes) if region else np.ones(len(boxes), bool)
        ids = np.flatnonzero(is_selected & (self.is_counted | self.is_near_miss))
        ids = ids[np.argsort(-self.detections.scores[ids], kind="stable")]
        card = candidates.card.model_copy(update={"classes": self.class_names})
        prediction = Prediction(self.detections[ids], sharpness=candidates.sharpness)
        count = Count.from_prediction(prediction, candidates.threshold, card, candidates.image_size)
        rejected = candidates.detections.filter_by_score(candidates.threshold)
        if candidates.rejection_reason and len(rejected) and not self.is_counted.any():
            count = replace(count, rejection=Rejection(rejected, candidates.rejection_reason))
        return replace(count, is_doubtful=self.is_doubtful[ids[self.is_counted[ids]]])

    def find_nearest_ids(self, point: NDArray[np.float32], is_eligible: NDArray[np.bool_], count: int = 1) -> Indices:
        ids = np.flatnonzero(is_eligible)
        distances = np.square(compute_centres(self.detections.boxes[ids]) - point).sum(1)
        return ids[np.argsort(distances, kind="stable")[:count]]

    def estimate_object(self, point: NDArray[np.float32]) -> tuple[NDArray[np.float32], str]:
        """The width and height, and the class name, that the neighbours suggest for an object at `point`."""
        is_eligible = self.is_counted if self.is_counted.any() else self.detections.scores > 0
        neighbours = self.detections[self.find_nearest_ids(point, is_eligible, NEIGHBOUR_COUNT)]
        if not len(neighbours):
            side = max(1, DEFAULT_BOX_FRACTION * min(self.candidates.image_size))
            return np.full(2, side, np.float32), self.class_names[0]
        sides = np.median(neighbours.boxes[:, 2:] - neighbours.boxes[:, :2], 0)
        return sides, self.class_names[np.bincount(neighbours.classes).argmax()]

    def match_candidate(self, point: NDArray[np.float32], expected_sides: NDArray[np.float32]) -> int | None:
        """The id of the nearest mark that is not counted and is centred close to `point`."""
        boxes = self.detections.boxes
        sides = np.minimum(boxes[:, 2:] - boxes[:, :2], expected_sides)
        distances = np.linalg.norm((compute_centres(boxes) - point) / sides, axis=1)
        is_close = distances < np.where(self.is_explicit, EDITED_MATCH_RADIUS, MATCH_RADIUS)
        return next(iter(self.find_nearest_ids(point, is_close & ~self.is_counted).tolist()), None)


def _demote_scores(scores: NDArray[np.float32], threshold: float) -> NDArray[np.float32]:
    """Turn a rejected prediction's detections into near misses, in the same order."""
    levels = 0, get_near_miss_threshold(threshold), MAX_REJECTED_SCORE * threshold
    return np.interp(scores, (0, threshold, 1), levels).astype(np.float32)


def _find_duplicates(detections: Detections, ids: Indices, is_eligible: NDArray[np.bool_]) -> Indices:
    """Those of `ids` that lie on an eligible mark outside `ids`, or on one of `ids` with a higher score."""
    priorities = np.full(len(detections), np.inf)
    priorities[ids] = detections.scores[ids]
    boxes, other_ids = expand_boxes(detections.boxes, -DUPLICATE_INSET), np.flatnonzero(is_eligible)
    rows, other_rows = find_overlapping_pairs(boxes[ids], boxes[other_ids], 0)
    # mypy takes exponential time over nested array indices.
    ids, other_ids = ids[rows], other_ids[other_rows]
    is_duplicate = priorities[other_ids] > priorities[ids]
    return ids[is_duplicate]
