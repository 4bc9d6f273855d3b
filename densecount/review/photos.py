"""The photos that the page may show, including those that are dropped onto it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from densecount.core.filenames import make_portable_name
from densecount.core.files import compute_file_digest, write_bytes_durably
from densecount.core.image_files import find_image_files
from densecount.core.images import validate_single_frame
from densecount.core.reporting import Reporter
from densecount.errors import ImageError, UsageError
from densecount.workflows.counting import expand_path
from densecount.workspace.index import Entry, Index, read_file_stamp
from densecount.workspace.settings import Workspace
from densecount.workspace.signatures import inspect_image

MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Photo:
    id: str  # a hash of the path, so that no request names a file
    path: Path  # absolute
    name: str  # for display

    @cached_property
    def _digest_cache(self) -> dict[tuple[int, ...], str]:
        return {}

    def read_stamp(self) -> tuple[int, ...]:
        try:
            if not self.path.is_file():  # reading a pipe would block
                raise ImageError(self.name, "the file is missing")
            return read_file_stamp(self.path)
        except OSError as error:
            raise ImageError(self.name, f"the file cannot be read ({error.strerror})") from error

    def read_digest(self) -> str:
        stamp = self.read_stamp()
        if stamp not in self._digest_cache:
            try:
                self._digest_cache[stamp] = compute_file_digest(self.path)
            except OSError as error:
                raise ImageError(self.name, f"the file cannot be read ({error.strerror})") from error
        return self._digest_cache[stamp]

    def inspect_file(self) -> Entry:
        """An unlabelled record of the current file."""
        return _inspect_version(self.path, self.read_stamp())


@lru_cache(maxsize=20_000)
def _inspect_version(path: Path, stamp: tuple[int, ...]) -> Entry:
    validate_single_frame(path)
    return inspect_image(path)


def find_photos(workspace: Workspace, paths: Sequence[Path], index: Index, reporter: Reporter) -> list[Photo]:
    """The photos of `paths`, or without any those of `index`; then the ones that were dropped earlier."""
    files = [] if paths else [entry.image.path for entry in index.entries]
    for path in paths:
        for entry in expand_path(path, reporter):
            if not os.path.lexists(path) and entry == path:
                raise UsageError(f"{path} does not exist; check the path")
            if isinstance(entry, Path):
                files.append(entry.parent.resolve() / entry.name)
            else:
                reporter.report_message(f"{entry.image_path}: {entry.error}.")
    dropped_files = [path for path in find_image_files(_get_upload_directory(workspace)) if path.is_file()]
    files = list({os.path.realpath(file): file for file in files if file not in dropped_files}.values())
    is_one_drive = len({file.anchor for file in files}) == 1
    root = Path(os.path.commonpath([file.parent for file in files])) if is_one_drive else None
    return [
        *(_create_photo(workspace, file, file.relative_to(root) if root else file) for file in files),
        *(_create_photo(workspace, file, Path(file.name)) for file in dropped_files),
    ]


def store_upload(workspace: Workspace, name: str, content: bytes) -> Photo:
    """Keep a dropped file in the workspace. One that cannot be decoded is refused."""
    file_name = make_portable_name(name.encode(errors="replace")[-MAX_NAME_BYTES:].decode(errors="ignore"))
    file_name = file_name.lstrip(".~$") or "photo"  # a directory search skips hidden files
    path = _get_upload_directory(workspace) / hashlib.sha256(content).hexdigest()[:16] / file_name
    photo = _create_photo(workspace, path, Path(file_name))
    with workspace.acquire_lock():
        if not path.exists():
            write_bytes_durably(path, content)
            try:
                if path not in find_image_files(path.parent):
                    raise ImageError(path, "its name has no photo's extension")
                photo.inspect_file()
            except ImageError as error:
                path.unlink()
                raise ImageError(photo.name, error.reason) from error
    return photo


def _get_upload_directory(workspace: Workspace) -> Path:
    return workspace.state_directory / "dropped"


def _create_photo(workspace: Workspace, path: Path, name: Path) -> Photo:
    photo_id = hashlib.sha256(os.fsencode(workspace.shorten_path(path))).hexdigest()[:16]
    return Photo(photo_id, path, name.as_posix().encode(errors="backslashreplace").decode())
