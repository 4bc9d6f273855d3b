"""The edits that the page sends, and their validation."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from densecount.datasets.formats.duplicate_names import normalise_class_name
from densecount.review.records import Coordinate, Point, Polygon, Scale

MAX_EXAMPLE_COUNT = 20
Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]
ClassName = Annotated[str, Field(max_length=1000, pattern=r"\S"), AfterValidator(normalise_class_name)]


class AddObject(BaseModel):
    type: Literal["add"]
    point: Point
    class_name: ClassName | None = None  # None for the class of the neighbours


class AddBox(BaseModel):
    type: Literal["add_box"]
    box: Box
    class_name: ClassName | None = None


class JudgeMark(BaseModel):
    type: Literal["accept", "remove"]
    mark_id: int


class SetBox(BaseModel):
    type: Literal["set_box"]
    mark_id: int
    box: Box


class SetClass(BaseModel):
    type: Literal["set_class"]
    mark_id: int
    class_name: ClassName


class RenameClass(BaseModel):
    type: Literal["rename_class"]
    class_name: ClassName


class MoveInHistory(BaseModel):
    type: Literal["undo", "redo"]


class SetRegion(BaseModel):
    type: Literal["set_region"]
    region: Polygon | None


class SetScale(BaseModel):
    type: Literal["set_scale"]
    scale: Scale | None


class SetExamples(BaseModel):
    type: Literal["set_examples"]
    boxes: tuple[Box, ...] = Field(max_length=MAX_EXAMPLE_COUNT)
    class_name: ClassName | None = None


class ReplaceMarks(BaseModel):
    """`recount` keeps the corrections, `keep_marks` accepts a changed file, and `discard` drops the edits."""

    type: Literal["recount", "keep_marks", "discard"]


class Confirm(BaseModel):
    type: Literal["confirm"]
    replace_labels: bool = False  # needed if the store has labels that the edits did not start from


MarkEdit = AddObject | AddBox | JudgeMark | SetBox | SetClass | MoveInHistory
PageEdit = MarkEdit | RenameClass | SetRegion | SetScale | SetExamples | ReplaceMarks | Confirm


class EditRequest(BaseModel):
    revision: str  # of the photo as the page shows it
    edit: Annotated[PageEdit, Field(discriminator="type")]
