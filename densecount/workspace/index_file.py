"""The annotation store's file: a JSON header and flat arrays, which open quickly and hold no pickle."""

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from densecount.core.dataset import ImageInfo, Labels
from densecount.core.files import compute_file_digest, flush_to_disk, stage_path
from densecount.core.splits import DatasetSplit
from densecount.errors import DensecountError, UsageError
from densecount.workspace.groups import join_siblings
from densecount.workspace.index import Entry, Index, Provenance

FORMAT_VERSION = 2
# Each array of `Labels`, with the key that holds a record's row count in it.
_LABEL_COLUMNS = {
    "boxes": "boxes",
    "classes": "boxes",
    "crowd": "boxes",
    "difficult": "boxes",
    "points": "points",
    "point_classes": "points",
    "ignored": "ignored",
}

_Row = dict[str, Any]
_Arrays = dict[str, NDArray[Any]]


def save_index(index: Index, file: Path) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "folder": str(file.parent),
        "classes": index.classes,
        "declared_classes": index.declared_classes,
        "class_ids": index.class_ids,
        "is_sample": index.is_sample,
        "sources": index.sources,
        "photos": [_serialize_entry(entry) for entry in index.entries],
        "removed": [_serialize_entry(entry) for entry in index.removed],
    }
    labels = [Labels.from_arrays([]), *(entry.labels for entry in index.records if entry.labels is not None)]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(each, name) for each in labels]) for name in _LABEL_COLUMNS}
    arrays["thumbnails"] = np.frombuffer(b"".join(entry.thumbnail for entry in index.records), np.uint8)
    with stage_path(file) as path:
        np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
        flush_to_disk(path)  # confirmed labels exist nowhere else


def _serialize_entry(entry: Entry) -> _Row:
    labels = entry.labels
    return {
        "id": entry.id,
        "path": str(entry.image.path),
        "size": entry.image.size,
        "digest": entry.digest,
        "digests": entry.digests,
        "file_stamp": entry.file_stamp,
        "group": entry.group,
        "part": entry.split.name,
        "held_out": entry.is_held_out,
        "likeness": entry.perceptual_hash,
        "thumbnail_bytes": len(entry.thumbnail),
        "provenance": entry.provenance.value,
        "label_file": entry.label_file,
        "label_digests": entry.label_digests,
        "boxes": None if labels is None else len(labels),
        "points": 0 if labels is None else len(labels.points),
        "ignored": 0 if labels is None else len(labels.ignored),
    }


def load_index(file: Path, *, with_thumbnails: bool = True) -> Index:
    """An older format is migrated in memory. An index loaded without its thumbnails must not be saved."""
    try:
        with file.open("rb") as opened, np.load(opened, allow_pickle=False) as stored:
            header = json.loads(stored["header"].tobytes())
            version = header["format_version"]
            if version > FORMAT_VERSION:
                raise UsageError(
                    f"{file} has format version {version}, and this release reads {FORMAT_VERSION}; upgrade densecount"
                )
            arrays = {name: stored[name] for name in _LABEL_COLUMNS if name in stored}
            thumbnails = stored["thumbnails"] if version > 1 and with_thumbnails else np.empty(0, np.uint8)
        if version == 1:
            header, arrays = _migrate_format_1(header, arrays)
        records = _deserialize_entries(header["photos"] + header["removed"], arrays, thumbnails)
        if header["folder"] != str(file.parent):
            records = _relocate_entries(records, Path(header["folder"]), file.parent)
        if version == 1:
            records = join_siblings(records)
        entry_count = len(header["photos"])
        return Index(
            classes=tuple(header["classes"]),
            entries=tuple(records[:entry_count]),
            is_sample=header["is_sample"],
            sources=header["sources"],
            removed=tuple(records[entry_count:]),
            declared_classes=tuple(header["declared_classes"]),
            class_ids=header.get("class_ids", {}),  # optional in format 2
        )
    except (OSError, EOFError, zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise DensecountError(
            f"{file} is damaged; restore it from a backup, or delete it and import the photos again"
        ) from error


def _migrate_format_1(header: _Row, arrays: _Arrays) -> tuple[_Row, _Arrays]:
    """Ids and groups take the digests that ranked the images in format 1, so `split` chooses as it did."""
    defaults = {"held_out": False, "likeness": "", "thumbnail_bytes": 0, "points": 0, "ignored": 0}
    defaults |= {"provenance": "imported", "label_file": "", "label_digests": (), "digests": ()}
    rows = [
        defaults | row | {"id": row["digest"], "group": row.get("original", row["digest"])} for row in header["photos"]
    ]
    header = {"sources": {}} | header | {"photos": rows, "removed": [], "declared_classes": header["classes"]}
    empty = Labels.from_arrays([])
    return header, arrays | {"points": empty.points, "point_classes": empty.point_classes, "ignored": empty.ignored}


def _deserialize_entries(
    rows: Sequence[_Row], arrays: Mapping[str, NDArray[Any]], thumbnails: NDArray[np.uint8]
) -> list[Entry]:
    def split_rows(array: NDArray[Any], count_key: str) -> list[NDArray[Any]]:
        if not len(array):
            return [array] * len(rows)
        ends = np.cumsum([row[count_key] or 0 for row in rows]).tolist()
        return [array[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    columns = zip(*(split_rows(arrays[name], count_key) for name, count_key in _LABEL_COLUMNS.items()), strict=True)
    return [
        Entry(
            image=ImageInfo(Path(row["path"]), tuple(row["size"])),
            digest=row["digest"],
            split=DatasetSplit[row["part"]],
            labels=None if row["boxes"] is None else Labels(**dict(zip(_LABEL_COLUMNS, values, strict=True))),
            provenance=Provenance(row["provenance"]),
            id=row["id"],
            digests=tuple(row["digests"]),
            file_stamp=tuple(row.get("file_stamp", ())),
            group=row["group"],
            is_held_out=row["held_out"],
            perceptual_hash=row["likeness"],
            thumbnail=thumbnail.tobytes(),
            label_file=row["label_file"],
            label_digests=tuple(row["label_digests"]),
        )
        for row, values, thumbnail in zip(rows, columns, split_rows(thumbnails, "thumbnail_bytes"), strict=True)
    ]


def _relocate_entries(entries: list[Entry], old_directory: Path, new_directory: Path) -> list[Entry]:
    """Update the paths of images that moved with the workspace. One image per directory is tested."""
    directories: dict[Path, Path] = {}
    for entry in entries:
        path = entry.image.path
        if (
            path.parent not in directories and path.anchor == old_directory.anchor
        ):  # no relative path leads to another drive
            moved = Path(os.path.normpath(new_directory / os.path.relpath(path, old_directory)))
            if moved.is_file():
                has_moved = not path.exists() or compute_file_digest(moved) == entry.digest
                directories[path.parent] = moved.parent if has_moved else path.parent
    paths = (
        directories.get(entry.image.path.parent, entry.image.path.parent) / entry.image.path.name for entry in entries
    )
    return [replace(entry, image=ImageInfo(path, entry.image.size)) for entry, path in zip(entries, paths, strict=True)]
