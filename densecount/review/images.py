"""JPEG tiles and thumbnails, from the loader that the model uses, so that marks and pixels always agree."""

import threading
from functools import lru_cache
from io import BytesIO
from pathlib import Path

from PIL import Image

from densecount.core.images import Pixels, load_image, read_image_size
from densecount.errors import UsageError
from densecount.review.photos import Photo

TILE_SIZE = 1024  # as in static/tiles.js
MAX_LEVEL = 16
THUMBNAIL_SIDE = 88


class TileRenderer:
    """Level `n` is the photo reduced by `2 ** n`. Only the levels of the latest photo stay in memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file_version: object = None
        self._levels: dict[int, Pixels] = {}

    def render_tile(self, photo: Photo, level: int, column: int, row: int) -> bytes:
        with self._lock:
            if (version := (photo.path, photo.read_stamp())) != self._file_version:
                self._file_version, self._levels = version, {}
            if level not in self._levels:
                width, height = (-(-side // 2 ** min(level, MAX_LEVEL)) for side in read_image_size(photo.path))
                self._levels[min(level, MAX_LEVEL)] = load_image(photo.path, (width, height))
            pixels = self._levels[min(level, MAX_LEVEL)]
        tile = pixels[row * TILE_SIZE : (row + 1) * TILE_SIZE, column * TILE_SIZE : (column + 1) * TILE_SIZE]
        if not tile.size:
            raise UsageError(f"level {level} has no tile at column {column}, row {row}")
        return encode_jpeg(Image.fromarray(tile))


def render_thumbnail(photo: Photo) -> bytes:
    return _render_version(photo.path, photo.read_stamp())


@lru_cache(maxsize=2000)
def _render_version(path: Path, stamp: tuple[int, ...]) -> bytes:
    size = read_image_size(path)
    width, height = (max(1, round(side * 2 * THUMBNAIL_SIDE / max(size))) for side in size)
    return encode_jpeg(Image.fromarray(load_image(path, (width, height))))


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()
