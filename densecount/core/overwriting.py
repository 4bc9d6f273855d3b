"""Overwrite protection: an output replaces only a file that densecount wrote and that nobody has modified since.

A JPEG embeds its SHA-256 checksum in its comment. A text file keeps its format, and has a hidden sidecar file.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densecount.core.filenames import validate_output_path
from densecount.core.files import compute_file_digest, stage_path, write_text_atomically
from densecount.errors import UsageError

if TYPE_CHECKING:
    from PIL import Image

_MAX_NAME_BYTES = 240  # reserves space for the sidecar's affixes within the usual limit of 255
_HEADER_BYTES = 1024
_EMBEDDED_CHECKSUM = re.compile(rb"densecount sha256:([0-9a-f]{64})")
_PLACEHOLDER = b"0" * 64


def is_replaceable(path: Path, key: str | None = None) -> bool:
    """Whether `path` is absent, empty or an unmodified output, which must have been written with `key` if given."""
    if not os.path.lexists(path):
        return True
    with suppress(OSError):
        if path.is_file():
            return not path.stat().st_size or _has_embedded_checksum(path, key) or bool(_find_record(path, key))
    return False


def validate_replaceable(path: Path) -> None:
    """Raise `UsageError` unless an output may be written to `path`."""
    validate_output_path(path)
    if not is_replaceable(path):
        raise UsageError(
            f"{path} was edited, or densecount has no record of writing it, so it is not overwritten; "
            "give a new file name, or move the file"
        )


def find_numbered_stem(stem: str, is_available: Callable[[str], bool], separator: str = "-") -> str:
    """The first available one of `stem`, `stem-2`, `stem-3` and so on."""
    return next(filter(is_available, (f"{stem}{separator}{number}" if number > 1 else stem for number in count(1))))


@contextmanager
def stage_output(target: Path, key: str = "") -> Iterator[Path]:
    """Like `stage_path`, but refuse a modified `target`, and record the new checksum in a sidecar file."""
    with stage_path(target) as path:
        yield path
        validate_replaceable(target)
        # The previous record stays, so that an interruption before the rename leaves `target` replaceable.
        records = [f"{compute_file_digest(path)} {key}", _find_record(target, None)]
        write_text_atomically(_get_sidecar_path(target), "".join(f"{record}\n" for record in records if record))


def save_jpeg(image: "Image.Image", target: Path, key: str = "", **options: Any) -> None:
    """Save with a comment that holds the checksum of the file, computed with zeros in its own position."""
    buffer = BytesIO()
    image.save(buffer, "JPEG", comment=b"densecount sha256:%s %s" % (_PLACEHOLDER, key.encode()), **options)
    content = buffer.getvalue()
    with stage_path(target) as path:
        path.write_bytes(content.replace(_PLACEHOLDER, hashlib.sha256(content).hexdigest().encode(), 1))
        validate_replaceable(target)


def _has_embedded_checksum(path: Path, key: str | None) -> bool:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        match = _EMBEDDED_CHECKSUM.search(header)
        if not match or not header.startswith(f" {key or ''}".encode(), match.end()):
            return False
        return hashlib.sha256(header.replace(match[1], _PLACEHOLDER, 1) + file.read()).hexdigest() == match[1].decode()


def _find_record(path: Path, key: str | None) -> str | None:
    """The sidecar's line, `CHECKSUM KEY`, that matches the current content of `path`."""
    try:
        records = _get_sidecar_path(path).read_text("utf-8", "replace").splitlines()
        checksum = compute_file_digest(path)
    except OSError:
        return None
    record = next((record for record in records if record.startswith(checksum)), None)
    return record if key is None or record == f"{checksum} {key}" else None


def _get_sidecar_path(path: Path) -> Path:
    encoded_name = os.fsencode(path.name)
    name = path.name if len(encoded_name) <= _MAX_NAME_BYTES else hashlib.sha256(encoded_name).hexdigest()
    return path.with_name(f".{name}.densecount")
