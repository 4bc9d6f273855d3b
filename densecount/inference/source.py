"""An image to count, from a file or an array, at any requested size."""

import math
from pathlib import Path

import numpy as np

from densecount.core.boxes import Boxes, Size, rescale_boxes
from densecount.core.images import ImageLoader, Pixels, read_image_size, resize_pixels
from densecount.inference.resize import scale_size

MAX_CROP_SOURCE_PIXELS = 30_000_000  # a crop is cut from at most this many, which bounds memory use


class ImageSource:
    def __init__(self, image: Path | Pixels) -> None:
        self._image = ImageLoader(image) if isinstance(image, Path) else image
        self._cached_pixels: Pixels | None = None
        self.size: Size = read_image_size(image) if isinstance(image, Path) else (image.shape[1], image.shape[0])

    def get_pixels(self, size: Size) -> Pixels:
        """Only the last size is cached. A smaller one is resized from it, which avoids decoding the file again."""
        if self._cached_pixels is None or self._cached_pixels.shape[1::-1] != size:
            image = self._image
            if self._cached_pixels is not None and size[0] < self._cached_pixels.shape[1] <= self.size[0]:
                image = self._cached_pixels
            self._cached_pixels = None  # free the memory before decoding
            self._cached_pixels = (
                image.load_pixels(size) if isinstance(image, ImageLoader) else resize_pixels(image, size)
            )
        return self._cached_pixels

    def get_crop(self, box: Boxes, scale: float, max_upscaling: float = 1) -> tuple[Pixels, Boxes]:
        """The pixels in `box` at `scale`, and the box of whole pixels that they show. Both boxes are at full size."""
        # A power of two suits reduced JPEG decoding, and lets several crops share the cached pixels.
        max_exponent = min(0, math.floor(math.log(MAX_CROP_SOURCE_PIXELS / math.prod(self.size), 4)))
        size = scale_size(self.size, 2 ** min(math.ceil(math.log2(scale / max_upscaling)), max_exponent))
        corners = rescale_boxes(box, self.size, size)[0]
        (left, top), (right, bottom) = np.floor(corners[:2]).astype(int), np.ceil(corners[2:]).astype(int)
        pixels = self.get_pixels(size)[top:bottom, left:right]
        height, width, _ = pixels.shape
        shown_box = rescale_boxes(np.array([[left, top, left + width, top + height]], np.float32), size, self.size)
        return resize_pixels(pixels, scale_size((width, height), scale * self.size[0] / size[0])), shown_box
