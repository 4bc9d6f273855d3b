"""Finding and loading images. Training and counting share this loader, so both get the same pixels."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densecount.core.boxes import Size
from densecount.core.image_files import find_image_files, remove_raw_duplicates
from densecount.core.image_opening import OpenImage, open_image, translate_errors
from densecount.core.orientation import invert_orientation, orient_image, orient_size, read_orientation
from densecount.core.resampling import FILTER, convert_to_rgb, resize_to_rgb
from densecount.errors import MultipleFramesError

Pixels = NDArray[np.uint8]  # height, width, RGB


def find_images(directory: Path) -> list[Path]:
    """Every image under `directory`, sorted, without hidden files. Loading one of an unsupported type raises."""
    return remove_raw_duplicates(find_image_files(directory))


def validate_single_frame(path: Path) -> None:
    """Raise `ImageError` for an animation or a stack, whose first frame would be mistaken for the whole file."""
    with open_image(path) as opened:  # which validates a TIFF
        image = opened.pillow_image
        # MPO and HEIF files name a primary image.
        if image and image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False):
            reason = f"the {image.format} file has several frames; save each frame as its own file"
            raise MultipleFramesError(path, reason)


def read_image_size(path: Path) -> Size:
    """The upright size, from the header alone."""
    with open_image(path) as image:
        return orient_size(image.stored_size, image.orientation)


def is_scientific_image(path: Path) -> bool:
    with open_image(path) as image:
        return image.is_scientific


def read_label_orientation(path: Path) -> int:
    """The orientation, from 1 to 8, that makes upright the view of a tool that treats the metadata differently.

    Such a tool ignores the EXIF orientation, or applies one that is stored in XMP only.
    """
    with open_image(path) as opened:
        image = opened.pillow_image
        if image is None or opened.orientation != 1:
            return opened.orientation
        # The HEIF decoder has already applied the file's orientation.
        return image.info.get("original_orientation") or invert_orientation(read_orientation(image, with_xmp=True))


def load_image(path: Path, size: Size | None = None) -> Pixels:
    """The upright image as 8-bit RGB, resized to exactly `size` if one is given."""
    return ImageLoader(path).load_pixels(size)


class ImageLoader:
    """Loads one file at several sizes. Only JPEG has reduced decoding, so any other format is decoded once and kept."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._decoded: Image.Image | None = None
        self._orientation = 1

    def load_pixels(self, size: Size | None = None) -> Pixels:
        if self._decoded is None:
            with open_image(self._path) as opened:
                self._orientation, image = _select_orientation(opened, size), opened.pillow_image
                if image and image.format in ("JPEG", "MPO"):
                    stored = _decode_jpeg(image, self._get_stored_size(image, size))
                    return np.array(orient_image(stored, self._orientation))
                self._decoded = opened.decode()
        with translate_errors(self._path):
            pixels = resize_to_rgb(self._decoded, self._get_stored_size(self._decoded, size))
        return pixels if self._orientation == 1 else np.array(orient_image(Image.fromarray(pixels), self._orientation))

    def _get_stored_size(self, image: Image.Image, size: Size | None) -> Size:
        return orient_size(size, self._orientation) if size else image.size


def _select_orientation(image: OpenImage, size: Size | None) -> int:
    """A workspace of release 0.1.0 has labels with an XMP-only rotation applied, and requests a rotated `size`."""
    width, height = orient_size(image.stored_size, image.orientation)
    if size and image.pillow_image and (size[0] - size[1]) * (width - height) < 0:
        return read_orientation(image.pillow_image, with_xmp=True)
    return image.orientation


def _decode_jpeg(image: Image.Image, size: Size) -> Image.Image:
    # A JPEG decodes at 1/2, 1/4 or 1/8 scale with its sides rounded up; the box is the region that holds the image.
    reduced = image.draft(None, size)
    return convert_to_rgb(image).resize(size, FILTER, box=reduced[1] if reduced else None)


def resize_pixels(pixels: Pixels, size: Size) -> Pixels:
    """Resize with the filter that `load_image` uses."""
    return np.array(Image.fromarray(pixels).resize(size, FILTER))


def crop_centre(pixels: Pixels, max_side: int) -> Pixels:
    top, left = (max(length - max_side, 0) // 2 for length in pixels.shape[:2])
    return pixels[top : top + max_side, left : left + max_side]


def hash_pixels(pixels: Pixels) -> bytes:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
