"""CSV files for spreadsheet applications: UTF-8 with a byte-order mark, and with formula prefixes escaped."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from densecount.core.overwriting import stage_output

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_ENCODING = "utf-8-sig"  # Excel needs the byte-order mark to read UTF-8


def write_csv(target: Path, rows: Iterable[Iterable[object]], key: str = "") -> None:
    """Write `rows`, unless `target` was edited. See `stage_output`."""
    with stage_output(target, key) as path:
        path.write_bytes(encode_csv(rows))


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(format_cell, row) for row in rows)
    return text.getvalue().encode(_ENCODING)


def read_csv(path: Path) -> list[list[str]]:
    with path.open(encoding=_ENCODING, newline="") as file:
        return list(csv.reader(file))


def format_cell(value: object) -> object:
    """Escape a string's formula prefix and undecodable file name bytes. Other types are returned unchanged."""
    if not isinstance(value, str):
        return value
    text = value.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_PREFIXES) else text
