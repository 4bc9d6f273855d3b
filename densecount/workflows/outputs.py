"""The output files of `count`: overlay images, CSV files and draft labels."""

import hashlib
import math
import os
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from densecount.core.dataset import LabelledImage, Labels
from densecount.core.directories import ANNOTATED_IMAGE_SUFFIX
from densecount.core.filenames import make_local_name, validate_output_path
from densecount.core.overwriting import find_numbered_stem, is_replaceable, save_jpeg, validate_replaceable
from densecount.core.reporting import Reporter
from densecount.core.spreadsheets import format_cell, read_csv, write_csv
from densecount.errors import UsageError
from densecount.inference.regions import Region
from densecount.inference.result import Count
from densecount.inference.source import ImageSource
from densecount.workflows.count_results import CountFailure, CountResult
from densecount.workflows.object_rows import build_object_header, build_object_rows
from densecount.workspace.settings import Workspace


@dataclass(frozen=True)
class CountOutputs:
    overlay_directory: Path | None = None
    csv_path: Path | None = None
    label_directory: Path | None = None
    label_format: str = "coco"
    objects_csv_path: Path | None = None
    mm_per_pixel: float | None = None
    workspace: Workspace | None = None  # records the drafts, if it exists

    def __post_init__(self) -> None:
        if self.mm_per_pixel is not None and not 0 < self.mm_per_pixel < math.inf:
            raise UsageError(f"--mm-per-pixel must be a finite number above 0, not {self.mm_per_pixel:g}")

    @property
    def csv_paths(self) -> list[Path]:
        return [path for path in (self.csv_path, self.objects_csv_path) if path]

    def validate_paths(self) -> None:
        if self.overlay_directory:
            validate_output_path(self.overlay_directory)
        for path in self.csv_paths:
            validate_replaceable(path)
        if len({_normalise_path(path.resolve()) for path in self.csv_paths}) < len(self.csv_paths):
            raise UsageError(f"--csv and --objects-csv are both {self.csv_path}; give each its own file")
        if self.overlay_directory and self.overlay_directory.is_file():
            raise UsageError(f"{self.overlay_directory} is a file; give --annotate a directory")
        if self.label_directory:
            from densecount.datasets.writing import validate_output_directory

            validate_output_directory(self.label_format, self.label_directory)
            other_paths = filter(None, (self.overlay_directory, *self.csv_paths))
            if any(path.resolve().is_relative_to(self.label_directory.resolve()) for path in other_paths):
                raise UsageError(
                    "--objects-csv, --annotate and --csv must be outside the --save-labels directory "
                    f"{self.label_directory}"
                )

    @contextmanager
    def open_recorder(
        self, classes: Sequence[str], reporter: Reporter, saved_paths: list[Path]
    ) -> Iterator[Callable[[CountResult | CountFailure], None]]:
        """Yield a callback for each result. On exit, the files are written and appended to `saved_paths`."""
        drafts: list[LabelledImage] = []
        rows: list[list[object]] = []
        object_rows: list[list[object]] = []
        for path in self.csv_paths:  # an unwritable directory must fail before counting
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()

        def record_result(result: CountResult | CountFailure) -> None:
            if self.csv_paths:
                rows.append(_build_csv_row(result, len(classes)))
            if self.objects_csv_path and isinstance(result, CountResult):
                object_rows.extend(build_object_rows(str(result.image_path), result.count, self.mm_per_pixel))
            if self.label_directory and isinstance(result, CountResult):
                drafts.append(create_draft(result.image_path, result.count))

        yield record_result
        if self.overlay_directory and self.overlay_directory.exists():
            saved_paths.append(self.overlay_directory)
        if self.csv_path and (csv_path := _choose_csv_path(self.csv_path, rows, reporter)):
            header = ["photo", "count", *(f"{name} count" for name in classes), "doubtful", "warnings", "error"]
            header += ["range low", "range high", "truncated"]
            write_csv(csv_path, [header, *rows])
            saved_paths.append(csv_path)
        if self.objects_csv_path and (csv_path := _choose_csv_path(self.objects_csv_path, rows, reporter)):
            write_csv(csv_path, [build_object_header(self.mm_per_pixel), *object_rows])
            saved_paths.append(csv_path)
        if self.label_directory and drafts:
            from densecount.workflows.drafts import write_drafts

            write_drafts(self.workspace, self.label_format, drafts, classes, self.label_directory, reporter)
            saved_paths.append(self.label_directory)


def _choose_csv_path(output_path: Path, rows: Sequence[Sequence[object]], reporter: Reporter) -> Path | None:
    """`output_path`, or a numbered path if overwriting would lose an edit or a count; then None without counts."""
    counted_images = {format_cell(image) for image, count, *_ in rows if count != ""}
    has_failures = any(count == "" for _, count, *_ in rows)

    def find_conflict(path: Path) -> str | None:
        if not is_replaceable(path):
            return "it was edited during this run"
        previous_rows = read_csv(path)[1:] if has_failures and path.exists() else []
        if any(count and image not in counted_images for image, count, *_ in previous_rows):
            return "an input failed, and it holds counts that this run lacks"
        return None

    if not (conflict := find_conflict(output_path)):
        return output_path
    reporter.report_message(f"{output_path} is not overwritten: {conflict}.")
    if not counted_images:
        return None
    # Only a new name: an existing numbered file may be the output of another command.
    return output_path.with_stem(
        find_numbered_stem(output_path.stem, lambda stem: not os.path.lexists(output_path.with_stem(stem)))
    )


def create_draft(image_path: Path, count: Count) -> LabelledImage:
    return LabelledImage(image_path.resolve(), count.size, Labels.from_arrays(count.boxes, count.detections.classes))


def _build_csv_row(result: CountResult | CountFailure, class_count: int) -> list[object]:
    if isinstance(result, CountFailure):
        return [str(result.image_path), *[""] * (class_count + 3), result.error, "", "", ""]
    count = result.count
    return [
        str(result.image_path),
        len(count),
        *count.per_class.values(),
        count.doubtful,
        "; ".join(count.warnings),
        "",
        *count.range,
        "yes" if count.is_truncated else "",
    ]


class OverlayWriter:
    """Saves annotated images. Each overwrites only an unedited overlay of the same source image."""

    def __init__(self, directory: Path, inputs: Sequence[Path | CountFailure]) -> None:
        image_paths = [image_path for image_path in inputs if isinstance(image_path, Path)]
        self._directory = directory
        self._reserved_paths = {_normalise_path(image_path) for image_path in image_paths}
        self._output_paths = {image_path: self._reserve_path(image_path) for image_path in image_paths}

    def save_overlay(self, image_path: Path, source: ImageSource, count: Count, region: Region | None) -> Path:
        from densecount.inference.overlay import draw_count

        save_jpeg(draw_count(source, count, region), self._output_paths[image_path], _hash_path(image_path), quality=85)
        return self._output_paths[image_path]

    def _reserve_path(self, image_path: Path) -> Path:
        def is_available(stem: str) -> bool:
            path = self._directory / f"{stem}{ANNOTATED_IMAGE_SUFFIX}"
            return _normalise_path(path) not in self._reserved_paths and is_replaceable(path, _hash_path(image_path))

        stem = find_numbered_stem(make_local_name(image_path.stem[:100]), is_available)
        path = self._directory / f"{stem}{ANNOTATED_IMAGE_SUFFIX}"
        self._reserved_paths.add(_normalise_path(path))
        return path


def _normalise_path(path: Path) -> str:
    """Equal for paths that Windows or macOS treat as the same file."""
    return unicodedata.normalize("NFC", os.path.abspath(path)).casefold()  # noqa: PTH100


def _hash_path(image_path: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(image_path))).hexdigest()
