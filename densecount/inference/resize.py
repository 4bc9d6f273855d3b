"""Resize policies: the input size of a model for each image."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from densecount.core.boxes import Size

# Scales are rounded to quarter octaves, so that similar images share an input shape.
STEPS_PER_OCTAVE = 4
MIN_LONG_SIDE = 64
MAX_UPSCALE_FACTOR = 4
MAX_UPSCALED_PIXELS = 50_000_000
DEFAULT_ZOOM = 1.6


def scale_size(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def round_scale(factor: float) -> float:
    return float(2 ** (round(math.log2(factor) * STEPS_PER_OCTAVE) / STEPS_PER_OCTAVE))


class ObjectScale(BaseModel, frozen=True):
    """Scale each image so that its median object measures `object_size` pixels."""

    kind: Literal["object_scale"] = "object_scale"
    object_size: PositiveFloat
    usual_pixels: PositiveFloat  # the area of a training image at that scale, which sets the initial input size
    zoom: float = Field(default=DEFAULT_ZOOM, ge=1)  # training enlarged or shrank the objects by up to this factor

    def compute_initial_size(self, size: Size) -> Size:
        return self._scale_within_limits(size, math.sqrt(self.usual_pixels / (size[0] * size[1])))

    def compute_size_for_objects(self, size: Size, median_object_size: float) -> Size:
        """The input size of an image whose objects measure `median_object_size` at full size."""
        return self._scale_within_limits(size, self.object_size / median_object_size)

    @staticmethod
    def _scale_within_limits(size: Size, factor: float) -> Size:
        max_factor = min(MAX_UPSCALE_FACTOR, max(1, math.sqrt(MAX_UPSCALED_PIXELS / math.prod(size))))
        factor = min(max(factor, MIN_LONG_SIDE / max(size)), max_factor)
        return scale_size(size, round_scale(factor))


class ShortSide(BaseModel, frozen=True, extra="forbid"):
    """Scale the shorter side to `short`, unless the longer one would then exceed `longest`."""

    kind: Literal["short_side"] = "short_side"
    short: PositiveInt
    longest: PositiveInt

    def compute_initial_size(self, size: Size) -> Size:
        return scale_size(size, min(self.short / min(size), self.longest / max(size)))


class Square(BaseModel, frozen=True, extra="forbid"):
    """Resize every image to `side` x `side`, ignoring its aspect ratio."""

    kind: Literal["square"] = "square"
    side: PositiveInt

    def compute_initial_size(self, size: Size) -> Size:
        return self.side, self.side


ResizePolicy = Annotated[ObjectScale | ShortSide | Square, Field(discriminator="kind")]
