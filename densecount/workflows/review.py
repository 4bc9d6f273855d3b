"""The `Review` of the Python API: correcting one photo's count."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from densecount.core.boxes import clip_boxes
from densecount.core.detections import SCORE_FLOOR
from densecount.errors import DensecountError, UsageError
from densecount.inference.corrections import CorrectedDetections, Mark
from densecount.inference.count_range import get_near_miss_threshold
from densecount.inference.example_boxes import parse_corners
from densecount.inference.regions import Region
from densecount.inference.result import Count
from densecount.inference.review_state import Box, Candidates, Edit, ReviewState
from densecount.workflows.examples import Photo, load_example_model
from densecount.workflows.models import Model, load_predictor
from densecount.workspace.settings import Workspace


class Review:
    """One photo's marks, and the edits that correct them. Coordinates are pixels of the upright, full-size photo.

    An edit re-scores similar candidates without running the model. A mark's id never changes. Not thread-safe.
    """

    changed_ids: list[int]  # the marks that the last edit, undo or redo added to the count, removed from it or modified

    def __init__(
        self,
        photo: Photo,
        *,
        model: Model | None = None,
        examples: Sequence[Sequence[float]] | None = None,
        counter_examples: Sequence[Sequence[float]] = (),
        threshold: float | None = None,
        device: str = "auto",
    ) -> None:
        """Detect with `model`, or by `examples` (boxes in `photo`), or else with `densecount.load()`."""
        if examples is not None and model is not None:
            raise UsageError("give either `model` or `examples`, not both")
        if model is not None and not isinstance(model, Model):
            raise UsageError(f"`model` must be the result of densecount.load(), not {model!r}")
        if examples is None and len(counter_examples):
            raise UsageError("`counter_examples` needs `examples`")
        if examples is not None:
            model = load_example_model(photo, examples, counter_examples, device)
        model = model or Model(load_predictor(Workspace(Path()), device=device))
        source, threshold = model.open_photo(photo), model.resolve_threshold(threshold)
        prediction = model.predictor.predict_image(source, min(SCORE_FLOOR, get_near_miss_threshold(threshold)))
        candidates = Candidates.from_prediction(prediction, source, model.predictor.card, threshold)
        self._load_state(ReviewState(candidates=candidates))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Restore the result of `get_state`, with its undo and redo history, without the photo or the model."""
        review = cls.__new__(cls)
        try:
            review._load_state(ReviewState.model_validate(state))
        except ValidationError as error:
            raise DensecountError(
                f"the review's state is damaged or from a newer release: {error.errors()[0]['msg']}"
            ) from error
        return review

    def get_state(self) -> dict[str, Any]:
        """A JSON-serialisable dictionary. Only its `edits` and `undone_edits` change during a review."""
        return self._state.model_dump(mode="json")

    @property
    def count(self) -> Count:
        return self._corrected.build_count()

    def count_region(self, region: Region | Sequence[float] | Sequence[Sequence[float]]) -> Count:
        """The count of the marks whose centre is in `region`, which is that of `Model.count`."""
        return self._corrected.build_count(region if isinstance(region, Region) else Region.parse_coordinates(region))

    @property
    def marks(self) -> list[Mark]:
        """The counted marks, the near misses and the explicitly removed marks, by id."""
        corrected = self._corrected
        return corrected.get_marks(
            np.flatnonzero(corrected.is_counted | corrected.is_near_miss | corrected.is_explicit)
        )

    @property
    def uncertain_ids(self) -> list[int]:
        """The doubtful marks and near misses that no edit names, most uncertain first."""
        return self._corrected.sort_uncertain_ids().tolist()

    @property
    def can_undo(self) -> bool:
        return bool(self._state.edits)

    @property
    def can_redo(self) -> bool:
        return bool(self._state.undone_edits)

    def get_mark(self, mark_id: int) -> Mark:
        if not isinstance(mark_id, int | np.integer) or not 0 <= mark_id < len(self._corrected.detections):
            raise UsageError(f"there is no mark with id {mark_id!r}")
        return self._corrected.get_marks(np.array([mark_id], np.intp))[0]

    def add_object(self, x: float, y: float, class_name: str | None = None) -> int:
        """Count the candidate at this point, or else a new box of its neighbours' size. Returns the mark's id."""
        point = self._validate_point(x, y)
        sides, neighbour_class_name = self._corrected.estimate_object(point)
        mark_id = self._corrected.match_candidate(point, sides)
        if mark_id is None:
            # Clipping alone would move the centre of a truncated object away from the point.
            border_distances = np.minimum(point, self._state.candidates.image_size - point)
            half_sides = np.minimum(sides / 2, np.maximum(border_distances, 1))
            box = np.concatenate([point - half_sides, point + half_sides]).tolist()
            return self.add_box(box, neighbour_class_name if class_name is None else class_name)
        self._edit_mark(mark_id, class_name=class_name)
        return mark_id

    def add_box(self, box: Sequence[float], class_name: str | None = None) -> int:
        """Count a new mark with these corners. Returns its id."""
        corners, mark_id = self._validate_box(box), len(self._corrected.detections)
        if class_name is None:
            _, class_name = self._corrected.estimate_object(np.array(corners, np.float32).reshape(2, 2).mean(0))
        self._append_edit(mark_id, True, corners, class_name)
        return mark_id

    def remove_object(self, x: float, y: float) -> int:
        """Reject the counted mark whose centre is nearest to this point. Returns its id."""
        ids = self._corrected.find_nearest_ids(self._validate_point(x, y), self._corrected.is_counted).tolist()
        if not ids:
            raise UsageError("the count is 0, so there is no object to remove")
        self.reject_mark(ids[0])
        return ids[0]

    def accept_mark(self, mark_id: int) -> None:
        self._edit_mark(mark_id)

    def reject_mark(self, mark_id: int) -> None:
        self._edit_mark(mark_id, is_counted=False)

    def set_box(self, mark_id: int, box: Sequence[float]) -> None:
        """Accept the mark with these corners, clipped to the photo."""
        self._edit_mark(mark_id, box=self._validate_box(box))

    def set_class(self, mark_id: int, class_name: str) -> None:
        """Accept the mark with this class. A name that the model lacks is appended to `count.classes`."""
        self._edit_mark(mark_id, class_name=class_name)

    def undo_edit(self) -> bool:
        """Returns whether there was an edit to undo."""
        edits, undone_edits = self._state.edits, self._state.undone_edits
        if edits:
            self._set_history(edits[:-1], edits[-1:] + undone_edits)
        return bool(edits)

    def redo_edit(self) -> bool:
        """Returns whether there was an undone edit. A new edit discards those."""
        edits, undone_edits = self._state.edits, self._state.undone_edits
        if undone_edits:
            self._set_history(edits + undone_edits[:1], undone_edits[1:])
        return bool(undone_edits)

    def _load_state(self, state: ReviewState) -> None:
        self._state, self._corrected = state, CorrectedDetections.apply_edits(state.candidates, state.edits)
        self.changed_ids = []

    def _set_history(self, edits: tuple[Edit, ...], undone_edits: tuple[Edit, ...]) -> None:
        previous = self._corrected
        self._load_state(self._state.model_copy(update={"edits": edits, "undone_edits": undone_edits}))
        self.changed_ids = self._corrected.find_changed_ids(previous).tolist()

    def _edit_mark(
        self, mark_id: int, is_counted: bool = True, box: Box | None = None, class_name: str | None = None
    ) -> None:
        mark = self.get_mark(mark_id)
        self._append_edit(mark.id, is_counted, box or mark.box, mark.class_name if class_name is None else class_name)

    def _append_edit(self, mark_id: int, is_counted: bool, box: Box, class_name: str) -> None:
        if not isinstance(class_name, str) or not class_name.strip():
            raise UsageError(f"class_name must be a non-empty string, not {class_name!r}")
        edit = Edit(mark_id=mark_id, is_counted=is_counted, box=box, class_name=class_name)
        self._set_history((*self._state.edits, edit), ())

    def _validate_point(self, x: float, y: float) -> NDArray[np.float32]:
        width, height = self._state.candidates.image_size
        if not all(isinstance(value, int | float | np.number) for value in (x, y)):
            raise UsageError(f"x and y must be numbers, not {x!r} and {y!r}")
        if not (0 <= x <= width and 0 <= y <= height):
            raise UsageError(f"the point ({x:g}, {y:g}) is outside the photo's {width} x {height} pixels")
        return np.array([x, y], np.float32)

    def _validate_box(self, box: Sequence[float]) -> Box:
        """`box`, clipped to the photo."""
        width, height = self._state.candidates.image_size
        if (corners := parse_corners(box)) is not None:
            x1, y1, x2, y2 = clip_boxes(corners, (width, height)).tolist()
            if x1 < x2 and y1 < y2:
                return x1, y1, x2, y2
        raise UsageError(f"the box {box} must be x1, y1, x2, y2, with an area in the photo's {width} x {height} pixels")
