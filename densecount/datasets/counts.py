"""A table of plain counts: the columns `image` and `count`, with a row for each photo."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from densecount.datasets.formats.documents import translate_read_errors
from densecount.errors import DensecountError

IMAGE_COLUMNS = ("image", "photo", "file", "filename")
DELIMITERS = (",", ";", "\t")
MAX_COUNT = 1_000_000
# A fraction of three digits could be a thousands separator.
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")


def read_counts(path: Path, images: Sequence[Path]) -> dict[Path, int]:
    """The count of each of `images` that has one. A row names an image by its path's end. The suffix is optional."""
    images_by_name = defaultdict(list)
    for image in images:
        for name in {image.name, image.stem}:
            images_by_name[_normalise_name(name)].append(image)
    counts: dict[Path, int] = {}
    for line_number, name, count in _read_rows(path):
        *directories, file_name = PurePosixPath(_normalise_name(name).replace("\\", "/")).parts or ("",)
        # The apostrophe is how densecount escapes a name that a spreadsheet would take for a formula.
        candidates = images_by_name[file_name] or images_by_name[file_name.removeprefix("'")]
        matches = _select_by_directories(candidates, directories)
        if len(matches) != 1:
            cause = f"fits both {matches[0]} and {matches[1]}; give its path" if matches else "is not among the photos"
            raise DensecountError(f"{path}, line {line_number}: {name!r} {cause}")
        if counts.setdefault(matches[0], count) != count:
            raise DensecountError(f"{path}, line {line_number}: {name!r} already has the count {counts[matches[0]]}")
    return counts


def _read_rows(path: Path) -> Iterator[tuple[int, str, int]]:
    """The line number, image name and count of each row. A blank count, or a `predicted` one from `review`, is none."""
    with translate_read_errors(path):
        lines = path.read_text("utf-8-sig").splitlines()
    for delimiter in DELIMITERS:
        reader = csv.DictReader(lines, restval="", delimiter=delimiter)
        try:
            reader.fieldnames = columns = [name.strip().lower() for name in reader.fieldnames or ()]
            image_column = next((name for name in IMAGE_COLUMNS if name in columns), None)
            if not image_column or "count" not in columns:
                continue
            if max(map(columns.count, (image_column, "count"))) > 1:
                raise DensecountError(f"{path} has two columns named {image_column} or count; remove one")
            for row in reader:
                if any(row.get(None, ())):
                    raise DensecountError(f"{path}, line {reader.line_num}: there are more cells than columns")
                if (text := row["count"].strip()) and row.get("state") != "predicted":
                    if not (match := _WHOLE_NUMBER.fullmatch(text)) or int(match[1]) > MAX_COUNT:
                        raise DensecountError(
                            f"{path}, line {reader.line_num}: the count {text!r} is not a whole number from 0 to "
                            f"{MAX_COUNT}, written without separators"
                        )
                    yield reader.line_num, row[image_column].strip(), int(match[1])
        except csv.Error as error:
            raise DensecountError(f"{path}, line {reader.line_num}: not valid CSV ({error})") from error
        return
    raise DensecountError(f"{path} needs a first line with the column names image and count")


def _select_by_directories(images: Sequence[Path], directories: Sequence[str]) -> list[Path]:
    """Those of `images` whose innermost directories agree with the most of `directories`."""
    selected = list(images)
    for depth, directory in enumerate(reversed(directories), 2):
        matches = [
            image for image in selected if _normalise_name("".join(image.parts[-depth : 1 - depth])) == directory
        ]
        selected = matches or selected
    return selected


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
