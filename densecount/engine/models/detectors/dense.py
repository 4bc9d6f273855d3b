"""The default detector: every cell of one feature map predicts a score and a box, with no limit on detections."""

import math
from typing import Self

import torch
from pydantic import PositiveInt
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import Conv2dNormActivation

from densecount.engine.models.detectors.backbones import create_backbone, get_feature_strides
from densecount.engine.models.detectors.base import HeadOutputs
from densecount.engine.models.detectors.cell_detector import CellDetector, CellSettings
from densecount.engine.models.detectors.dense_decoding import STRIDE
from densecount.errors import UsageError

MAX_ACTIVATION = 10
INITIAL_SCORE = 0.02
STEM_PARAMETER_COUNT = 3  # a convolution's weight, and its normalisation's weight and bias
WEIGHT_SHAPE_SETTINGS = (
    "backbone",
    "levels",
    "channels",
    "head_depth",
)  # the settings that determine the weight shapes


class DenseSettings(CellSettings, frozen=True):
    levels: PositiveInt = 3  # backbone levels to merge, at strides 8, 16, 32 and so on
    channels: PositiveInt = 64
    head_depth: PositiveInt = 2
    fixed_statistics: bool = False  # of batch normalisation
    quantise: bool = True  # the saved ONNX graph, to 8 bits


class DenseDetector(CellDetector):
    settings: DenseSettings

    def __init__(self, settings: DenseSettings, class_count: int) -> None:
        super().__init__(settings, class_count)
        self.size_multiple = STRIDE << (settings.levels - 1)
        # The "getter" form drops the layers past the last level that is used.
        indices = _get_feature_indices(settings)
        self.backbone = create_backbone(settings, features_only=True, feature_cls="getter", out_indices=indices)
        # Freeze the stem: its edge filters are generic, and its gradients, at stride 2, are the most expensive.
        for parameter in list(self.backbone.parameters())[:STEM_PARAMETER_COUNT]:
            parameter.requires_grad_(False)
        # Clamp activations: normalisation amplifies a rarely active, low-variance channel into false positives.
        for layer in self.backbone.modules():
            if isinstance(layer, BatchNormAct2d) and isinstance(layer.act, nn.ReLU):
                layer.act = nn.Hardtanh(0, MAX_ACTIVATION, inplace=True)
        channel_count = settings.channels
        self.laterals = nn.ModuleList(
            Conv2dNormActivation(count, channel_count, 1) for count in self.backbone.feature_info.channels()
        )
        self.head = nn.Sequential(
            *(Conv2dNormActivation(channel_count, channel_count) for _ in range(settings.head_depth))
        )
        self.to_logits = create_prediction_layer(
            channel_count, class_count, math.log(INITIAL_SCORE / (1 - INITIAL_SCORE))
        )
        self.to_offsets = create_prediction_layer(channel_count, 4, 0)

    def train(self, mode: bool = True) -> Self:
        """Only batch normalisation depends on the mode."""
        return super().train(mode and not self.settings.fixed_statistics)

    def get_prediction_biases(self) -> tuple[Tensor, Tensor]:
        return self.to_logits.get_parameter("bias"), self.to_offsets.get_parameter("bias")

    def forward(self, images: Tensor) -> HeadOutputs:
        *finer_levels, merged = (
            lateral(level) for lateral, level in zip(self.laterals, self.backbone(images), strict=True)
        )
        for level in reversed(finer_levels):
            merged = level + F.interpolate(merged, scale_factor=2.0)
        features = self.head(merged)
        logits, offsets = (
            layer(features).float().permute(0, 2, 3, 1).unsqueeze(3) for layer in (self.to_logits, self.to_offsets)
        )
        return HeadOutputs([logits], [offsets], [features], (images.shape[3], images.shape[2]))


def _get_feature_indices(settings: DenseSettings) -> tuple[int, ...]:
    """The indices of the backbone's feature maps at strides 8, 16 and so on. They depend on the backbone's stem."""
    available_strides = get_feature_strides(settings.backbone)
    strides = [STRIDE << level for level in range(settings.levels)]
    if not set(strides) <= set(available_strides):
        raise UsageError(
            f"detector.levels={settings.levels} needs feature maps at strides {strides}, but {settings.backbone} has "
            f"{sorted(set(available_strides))}. Change detector.levels or detector.backbone."
        )
    return tuple(map(available_strides.index, strides))


def create_prediction_layer(channels: int, output_count: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(channels, output_count, 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.full((output_count,), float(bias)))
    return layer
