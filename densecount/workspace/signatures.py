"""An image's perceptual signature, a hash and a thumbnail, and the comparisons between two signatures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from densecount.core.dataset import ImageInfo
from densecount.core.files import compute_file_digest
from densecount.core.images import load_image, read_image_size
from densecount.core.splits import DatasetSplit
from densecount.workspace.index import Entry, read_file_stamp

MAX_HASH_DISTANCE = 32  # of 256 bits
_THUMBNAIL_SIDE = 64
_DCT_BASIS = np.cos(np.outer(np.arange(1, 17), np.arange(_THUMBNAIL_SIDE) + 0.5) * np.pi / _THUMBNAIL_SIDE).astype(
    np.float32
)
_PATCH_SIDE = 4
_PATCH_AVERAGING = (
    np.repeat(np.eye(_THUMBNAIL_SIDE // _PATCH_SIDE, dtype=np.float32), _PATCH_SIDE, axis=1) / _PATCH_SIDE
)
_ENCODING_NOISE = 4  # grey levels that re-encoding may change
_MAX_PATCH_DIFFERENCE = 0.8  # in any one patch, as a fraction of its contrast
_ROUNDING_ERROR = 2.5  # grey levels
_MAX_JPEG_PIXEL_ERROR = 40  # the most grey levels by which JPEG compression changes a pixel
_MAX_PEAK_TO_RMS = 14  # JPEG ringing reaches 12, and one small object gives 30 or more
_RESAMPLING_ERROR = 0.3  # the shift between two resampling filters, in thumbnail pixels


def inspect_image(path: Path) -> Entry:
    """Return an unlabelled record of the file. Decodes the whole file, and raises `ImageError` if that fails."""
    # JPEG's DCT scaling blurs differently from a resize, so all formats share the last 2x box filter.
    pixels = load_image(path, (2 * _THUMBNAIL_SIDE, 2 * _THUMBNAIL_SIDE))
    grey = (
        pixels.reshape(_THUMBNAIL_SIDE, 2, _THUMBNAIL_SIDE, 2, 3).astype(np.float32).sum(axis=1).sum(axis=2).sum(axis=2)
        / 12
    )
    file_stamp = read_file_stamp(path)  # before the digest, so that a concurrent write invalidates it
    return Entry(
        ImageInfo(path, read_image_size(path)),
        compute_file_digest(path),
        DatasetSplit.TRAIN,
        perceptual_hash=np.packbits(_DCT_BASIS @ grey @ _DCT_BASIS.T > 0).tobytes().hex(),
        thumbnail=grey.round().astype(np.uint8).tobytes(),
        file_stamp=file_stamp,
    )


def compute_descriptors(records: Sequence[Entry]) -> NDArray[np.float32]:
    """Each thumbnail's 256 lowest DCT coefficients, which resampling and compression barely change."""
    coefficients = [_DCT_BASIS @ _get_pixels(record) @ _DCT_BASIS.T for record in records]
    return np.array(coefficients, np.float32).reshape(len(records), len(_DCT_BASIS) ** 2)


def unpack_hashes(records: Sequence[Entry]) -> NDArray[np.float32]:
    packed = np.frombuffer(bytes.fromhex("".join(record.perceptual_hash for record in records)), np.uint8)
    return np.unpackbits(packed).reshape(len(records), len(_DCT_BASIS) ** 2).astype(np.float32)


def compute_hash_distance(first: Entry, second: Entry) -> int:
    return (int(first.perceptual_hash, 16) ^ int(second.perceptual_hash, 16)).bit_count()


def is_copy(first: Entry, second: Entry) -> bool:
    """Whether two images are too similar for one to test a model that trained on the other."""
    return compute_hash_distance(first, second) <= MAX_HASH_DISTANCE and _has_similar_patches(
        _get_pixels(first), _get_pixels(second)
    )


def is_rotated_copy(first: Entry, second: Entry) -> bool:
    """Whether the images are copies in any of the eight EXIF orientations."""
    pixels, other_pixels = _get_pixels(first), _get_pixels(second)
    return any(
        _has_similar_patches(np.rot90(image, turn_count), other_pixels)
        for image in (pixels, pixels.T)
        for turn_count in range(4)
    )


def measure_version_error(first: Entry, second: Entry) -> float | None:
    """The RMS difference between two files of one image, or None if they show different content.

    This is far stricter than `is_copy`, because labels transfer between versions. Compression and resampling errors
    are spread over the image and shrink with its size, whereas an added or removed object is a local peak.
    """
    if not (first.thumbnail and second.thumbnail):  # a migrated record has only its hash
        return 0.0 if (first.perceptual_hash, first.image.size) == (second.perceptual_hash, second.image.size) else None
    pixels, other_pixels = _get_pixels(first), _get_pixels(second)
    difference = np.abs(pixels - other_pixels)
    error = float(np.sqrt(np.square(difference).mean()))
    pixels_per_cell = min(*first.image.size, *second.image.size) / _THUMBNAIL_SIDE
    max_difference = _ROUNDING_ERROR + min(_MAX_JPEG_PIXEL_ERROR / pixels_per_cell, _MAX_PEAK_TO_RMS * error)
    if difference.max() > max_difference + _RESAMPLING_ERROR * 128:  # rejects most pairs without the gradients
        return None
    gradient = np.minimum(*(np.hypot(*np.gradient(image)) for image in (pixels, other_pixels)))
    is_same = (difference <= max_difference + _RESAMPLING_ERROR * gradient).all() and _has_similar_patches(
        pixels, other_pixels
    )
    return error if is_same else None


def _has_similar_patches(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    """A fixed camera's frames share their hash, but differ in the patch of an added or removed object."""
    difference = np.sqrt(_average_patches(np.square(first - second)))
    variances = (_average_patches(np.square(image)) - np.square(_average_patches(image)) for image in (first, second))
    contrast = np.sqrt(np.maximum(*variances).clip(min=0))
    return bool((difference < _MAX_PATCH_DIFFERENCE * (contrast + _ENCODING_NOISE)).all())


def _average_patches(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    return _PATCH_AVERAGING @ pixels @ _PATCH_AVERAGING.T  # several times faster than `mean` over two axes


def _get_pixels(record: Entry) -> NDArray[np.float32]:
    return np.frombuffer(record.thumbnail, np.uint8).reshape(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE).astype(np.float32)
