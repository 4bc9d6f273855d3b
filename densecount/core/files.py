"""File digests, and atomic writes: the target is either replaced completely or unchanged."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from densecount.core.filenames import validate_output_path

STAGING_PREFIX = ".partial-"


@contextmanager
def stage_path(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory. It is renamed to `target` unless the block raises."""
    validate_output_path(target)
    # Not mkdtemp: on Windows its mode 0o700 is an owner-only ACL, which the result would inherit and keep.
    staging_directory = target.parent / f"{STAGING_PREFIX}{os.urandom(6).hex()}"
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory / target.name
        (staging_directory / target.name).replace(target)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text_atomically(target: Path, text: str) -> None:
    with stage_path(target) as path:
        path.write_text(text, encoding="utf-8")


def write_bytes_durably(target: Path, content: bytes) -> None:
    """An atomic write that also survives a power failure."""
    with stage_path(target) as path:
        path.write_bytes(content)
        flush_to_disk(path)
    flush_to_disk(target.parent)


def flush_to_disk(path: Path) -> None:
    """`fsync` a file, or a directory's entries. Windows cannot open a directory, and some file systems refuse one."""
    is_directory = path.is_dir()
    with suppress(OSError) if is_directory else nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
