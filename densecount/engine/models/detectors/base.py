"""The detector interface, which the training loop, the training methods and the ONNX export use."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from densecount.engine.models.geometry import flip_boxes, flip_offsets
from densecount.engine.transfers import upload_tensor
from densecount.inference.backend import Tiling
from densecount.inference.resize import ResizePolicy
from densecount.recipes.schema import Settings

Losses = dict[str, Tensor]
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Padding and the area outside an image have the mean colour, which is 0 after normalisation.
FILL_COLOUR = tuple(round(255 * mean) for mean in IMAGENET_MEAN)


class DetectorSettings(Settings, frozen=True):
    backbone: str
    weights: str = "imagenet"


@dataclass(frozen=True)
class Target:
    """The labels of one training sample, as (x1, y1, x2, y2) boxes in pixels."""

    boxes: Tensor
    classes: Tensor  # zero-based indices; a detector with a background class adds its own offset
    ignored: Tensor  # regions that are excluded from the background loss

    def flip_horizontally(self, width: int) -> Self:
        return replace(self, boxes=flip_boxes(self.boxes, width), ignored=flip_boxes(self.ignored, width))


class Predictions(NamedTuple):
    """The detections in one image, after non-maximum suppression (NMS)."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor

    def flip_horizontally(self, width: int) -> "Predictions":
        return self._replace(boxes=flip_boxes(self.boxes, width))


@dataclass(frozen=True)
class HeadOutputs:
    """A batch's float32 head outputs, one entry per pyramid level. In a two-stage detector, the head is the RPN."""

    logits: list[Tensor]  # (images, rows, columns, anchors, classes)
    offsets: list[Tensor]  # (images, rows, columns, anchors, 4): dx, dy, dw, dh from the anchor
    features: list[Tensor]  # (images, channels, rows, columns)
    input_size: tuple[int, int]  # width and height of the padded input

    def __getitem__(self, images: slice) -> Self:
        return replace(
            self,
            logits=[level[images] for level in self.logits],
            offsets=[level[images] for level in self.offsets],
            features=[level[images] for level in self.features],
        )

    def flatten_levels(self, is_flipped: bool = False) -> tuple[Tensor, Tensor]:
        """Logits and offsets as (images, all anchors, values). `is_flipped` undoes a horizontal flip."""

        def concatenate_levels(levels: list[Tensor]) -> Tensor:
            return torch.cat([(level.flip(2) if is_flipped else level).flatten(1, 3) for level in levels], 1)

        offsets = concatenate_levels(self.offsets)
        return concatenate_levels(self.logits), flip_offsets(offsets) if is_flipped else offsets


class Detector(nn.Module, ABC):
    """Constructed as `Detector(settings, class_count)`, which loads the initial weights in `settings.weights`.

    To add a detector, write one file in this package with a `DetectorSettings` subclass and a `Detector` subclass
    that sets the three attributes without defaults and implements the abstract methods. Then add one entry to
    `DETECTORS` in kinds.py. Its key is the recipe's `detector.kind`. retinanet.py is a short example.
    """

    settings: DetectorSettings  # with `class_count`, all that the exported graph's structure depends on
    class_count: int
    size_multiple: int  # inputs are padded to a multiple of this
    has_softmax_scores = False  # whether class scores are one softmax with the background first, or else a sigmoid each
    has_static_loss = False  # whether `forward` and `compute_losses` have fixed shapes and read nothing from the device
    has_class_biases = False  # whether it implements `shift_logits`
    min_threshold_ratio = 0.0  # like the method's. The higher of the two applies
    tiling = Tiling()

    def validate_compatibility(self, resize: ResizePolicy) -> str | None:
        """An error message if the detector does not support `resize` (the recipe's `feed.resize`), or else None."""
        return None

    def scale_boxes(self, log_factors: Tensor) -> None:
        """Add `log_factors` to the log width and log height of every predicted box. A no-op unless overridden."""

    def shift_logits(self, shifts: Tensor) -> None:
        """Add `shifts` to the biases of the class logits."""
        raise NotImplementedError

    @abstractmethod
    def forward(self, images: Tensor) -> HeadOutputs:
        """The head outputs for normalised images, in the same format in training and evaluation mode."""

    @abstractmethod
    def compute_losses(self, outputs: HeadOutputs, targets: Sequence[Target]) -> Losses:
        """The supervised loss terms, by name."""

    @abstractmethod
    def detect_objects(self, outputs: HeadOutputs, min_score: float | Tensor) -> list[Predictions]:
        """Each image's detections, with differentiable boxes and scores. Must export to ONNX at any size."""


def normalise_images(pixels: Tensor) -> Tensor:
    """From (images, height, width, 3) uint8 pixels to the network's (images, 3, height, width) input."""
    mean, std = (
        upload_tensor(torch.tensor(values), pixels.device).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD)
    )
    # ONNX Runtime is ten times slower when `mean` and `std` are broadcast along the last axis.
    return pixels.permute(0, 3, 1, 2).float() * (1 / (255 * std)) - mean / std


def normalise_and_pad_images(pixels: Tensor, size_multiple: int) -> Tensor:
    """`normalise_images`, then pad at the right and bottom."""
    # In this form the exporter can prove that the padded side is a multiple, which keeps its expressions short.
    bottom, right = ((side + size_multiple - 1) // size_multiple * size_multiple - side for side in pixels.shape[1:3])
    return F.pad(normalise_images(pixels), (0, right, 0, bottom))
