"""The saved edits: one JSON file for each version of each photo's file. None is ever deleted."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from densecount.core.files import write_bytes_durably
from densecount.errors import DensecountError, ImageError
from densecount.review.photos import Photo
from densecount.workspace.settings import Workspace

Coordinate = Annotated[float, Field(ge=-1e7, le=1e7)]
Point = tuple[Coordinate, Coordinate]
Polygon = Annotated[tuple[Point, ...], Field(min_length=3, max_length=200)]


class Scale(BaseModel, frozen=True):
    line: tuple[Point, Point]
    length_mm: float = Field(gt=0, le=1e12)


class PhotoRecord(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    digest: str  # of the file that the coordinates refer to
    size: tuple[int, int]
    review_state: dict[str, Any] | None = None  # None until the first edit, so that the marks follow the current model
    origin: str = ""  # what produced the marks of `review_state`, for display
    detector_key: str = ""  # of the detector that produced them, or empty for labels
    has_chosen_class: bool = False  # whether the user named the detector's only class
    fixed_edit_count: int = 0  # the leading edits that hold known marks, and cannot be undone
    region: Polygon | None = None
    scale: Scale | None = None
    label_digest: str = ""  # of the photo's labels in the annotation store when the edits began or were confirmed
    is_confirmed: bool = False  # whether the marks and the region are unchanged since Confirm
    confirmed_regions: tuple[Polygon, ...] = ()  # the only areas that Confirm has labelled; empty for the whole photo


class RecordStore:
    def __init__(self, workspace: Workspace, photos: Mapping[str, Photo]) -> None:
        self.directory, self._photos = workspace.state_directory / "review", photos

    def find_file(self, photo_id: str, digest: str) -> Path | None:
        """This file's record, or else the latest from before it was moved, or of an earlier file here."""
        if (path := self._get_path(photo_id, digest)).exists():
            return path
        paths = [path for path in self.directory.glob(f"{digest[:16]}-*.json") if not self._is_in_use(path, digest)]
        paths = paths or [*self.directory.glob(f"*-{photo_id}.json")]
        return max(paths, key=lambda path: path.stat().st_mtime_ns, default=None)

    def load_record(self, path: Path) -> PhotoRecord:
        try:
            return PhotoRecord.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise DensecountError(
                f"the saved edits in {path} are damaged or from a newer release; restore the file, or move it away"
            ) from error

    def save_record(self, photo_id: str, record: PhotoRecord) -> None:
        write_bytes_durably(self._get_path(photo_id, record.digest), record.model_dump_json().encode())

    def _is_in_use(self, path: Path, digest: str) -> bool:
        """Whether the record's photo is listed and unchanged. A copy beside it has edits of its own."""
        photo = self._photos.get(path.stem.partition("-")[2])
        with suppress(ImageError):
            return photo is not None and photo.read_digest() == digest
        return False

    def _get_path(self, photo_id: str, digest: str) -> Path:
        return self.directory / f"{digest[:16]}-{photo_id}.json"
