"""SSD on VGG, at 300 or 512 pixels."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.ssd import SSDHead

from densecount.engine.models.detectors.anchors import compute_anchor_shapes, match_candidates, reshape_head_output
from densecount.engine.models.detectors.backbones import create_backbone
from densecount.engine.models.detectors.base import DetectorSettings, HeadOutputs, Target
from densecount.engine.models.detectors.one_stage import OneStageDetector
from densecount.errors import UsageError
from densecount.inference.resize import ResizePolicy, Square
from densecount.recipes.schema import Fraction

# By input side: the default box sizes for Pascal VOC (one more than the level count), and the extra convolutions.
DEFAULT_BOX_SIZES = {300: (30, 60, 111, 162, 213, 264, 315), 512: (35.84, 76.8, 153.6, 230.4, 307.2, 384, 460.8, 537.6)}
STRIDED, UNPADDED, FINAL = (3, 2, 1), (3, 1, 0), (4, 1, 1)  # kernel, stride, padding
EXTRA_CONVOLUTIONS = {300: (STRIDED, STRIDED, UNPADDED, UNPADDED), 512: (STRIDED, STRIDED, STRIDED, STRIDED, FINAL)}
NEGATIVES_PER_POSITIVE = 3


class SsdSettings(DetectorSettings, frozen=True):
    side: Literal[300, 512] = 300
    width: Fraction = 1  # scales the channels of the layers that are added to VGG
    nms_iou: Fraction = 0.45


class Ssd(OneStageDetector):
    box_coder = BoxCoder((10, 10, 5, 5))
    size_multiple = 1
    has_softmax_scores = True

    def __init__(self, settings: SsdSettings, class_count: int) -> None:
        super().__init__()
        self.settings = settings
        if not settings.backbone.startswith("vgg"):
            raise UsageError(f"detector.backbone: SSD needs a VGG, such as vgg16.tv_in1k, not {settings.backbone}.")
        self.side, self.class_count, self.nms_iou = settings.side, class_count, settings.nms_iou
        # VGG's classifier has 120 million weights, and is only built when they are loaded.
        vgg = create_backbone(settings, **({"mlp_ratio": 1 / 64} if settings.weights == "none" else {}))
        layers = list(vgg.features)
        pool_indices = [index for index, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
        layers[pool_indices[2]].ceil_mode = True  # 75 cells become 38
        self.trunk = nn.Sequential(*layers[: pool_indices[3]])
        self.scale = nn.Parameter(torch.full((512, 1, 1), 20.0))

        channels = [512, *(max(8, int(settings.width * count)) for count in (1024, 512, 256, 256, 256, 256))]
        atrous = _create_atrous_layers(vgg.pre_logits if settings.weights != "none" else None, channels[1])
        self.stages = nn.ModuleList([nn.Sequential(*layers[pool_indices[3] : pool_indices[4]], *atrous)])
        for in_channels, out_channels, geometry in zip(
            channels[1:], channels[2:], EXTRA_CONVOLUTIONS[self.side], strict=False
        ):
            self.stages.append(
                nn.Sequential(
                    *_create_conv_relu(in_channels, out_channels // 2, 1),
                    *_create_conv_relu(out_channels // 2, out_channels, *geometry),
                )
            )

        sizes, level_count = DEFAULT_BOX_SIZES[self.side], len(self.stages) + 1
        self.anchor_shapes = [
            compute_anchor_shapes(
                [sizes[index]], [1, 2, 1 / 2, 3, 1 / 3] if 0 < index < level_count - 2 else [1, 2, 1 / 2]
            )
            + compute_anchor_shapes([(sizes[index] * sizes[index + 1]) ** 0.5], [1])
            for index in range(level_count)
        ]
        self.head = SSDHead(channels[:level_count], [len(shapes) for shapes in self.anchor_shapes], class_count + 1)

    def validate_compatibility(self, resize: ResizePolicy) -> str | None:
        if resize == Square(side=self.side):
            return None
        return f"SSD{self.side} takes squares of that side: set feed.resize={{kind: square, side: {self.side}}}."

    def forward(self, images: Tensor) -> HeadOutputs:
        features = self.trunk(images)
        levels = [self.scale * F.normalize(features.float())]
        for stage in self.stages:
            features = stage(features)
            levels.append(features)
        logits, offsets = (
            [
                reshape_head_output(layer(level), value_count)
                for layer, level in zip(head.module_list, levels, strict=True)
            ]
            for head, value_count in (
                (self.head.classification_head, self.class_count + 1),
                (self.head.regression_head, 4),
            )
        )
        return HeadOutputs(logits, offsets, levels, (images.shape[3], images.shape[2]))

    def sum_image_losses(
        self, logits: Tensor, offsets: Tensor, anchors: Tensor, target: Target
    ) -> tuple[Tensor, Tensor, int]:
        positive, objects, background = match_candidates(anchors, target, 0.5, 0.5)
        class_losses = -logits.log_softmax(1)
        background_losses = class_losses[background, 0].sort(descending=True).values
        hard_negative_losses = background_losses[: NEGATIVES_PER_POSITIVE * max(len(positive), 1)]
        score_loss = class_losses[positive, target.classes[objects] + 1].sum() + hard_negative_losses.sum()
        target_offsets = self.box_coder.encode_single(target.boxes[objects], anchors[positive])
        return score_loss, F.smooth_l1_loss(offsets[positive], target_offsets, reduction="sum"), len(positive)


def _create_conv_relu(*arguments: Any, **options: Any) -> tuple[nn.Conv2d, nn.Module]:
    convolution = nn.Conv2d(*arguments, **options)
    nn.init.xavier_uniform_(convolution.weight)
    return convolution, nn.ReLU(inplace=True)


def _create_atrous_layers(classifier: Any, channels: int) -> list[nn.Module]:
    """VGG's two fully connected layers as convolutions, starting from a regular subset of their weights."""
    fc6, fc7 = _create_conv_relu(512, channels, 3, padding=6, dilation=6), _create_conv_relu(channels, channels, 1)
    if classifier:
        unit_indices = torch.arange(channels) * (classifier.fc1.out_channels // channels)
        fc6[0].load_state_dict(
            {"weight": classifier.fc1.weight[unit_indices, :, ::3, ::3], "bias": classifier.fc1.bias[unit_indices]}
        )
        fc7[0].load_state_dict(
            {"weight": classifier.fc2.weight[unit_indices][:, unit_indices], "bias": classifier.fc2.bias[unit_indices]}
        )
    return [nn.MaxPool2d(3, 1, 1), *fc6, *fc7]
