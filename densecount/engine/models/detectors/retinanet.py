"""RetinaNet."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F
from torchvision.models.detection import RetinaNet_ResNet50_FPN_Weights
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.retinanet import RetinaNetClassificationHead, RetinaNetRegressionHead
from torchvision.ops import sigmoid_focal_loss

from densecount.engine.models.detectors.anchors import compute_anchor_shapes, match_candidates, reshape_head_output
from densecount.engine.models.detectors.base import DetectorSettings, HeadOutputs, Target
from densecount.engine.models.detectors.one_stage import OneStageDetector
from densecount.engine.models.detectors.pyramid import ResNetFpn, load_torchvision_weights, read_torchvision_weights
from densecount.recipes.schema import Fraction

TORCHVISION_PREFIXES = {
    "backbone.": "backbone.",
    "head.classification_head.": "scores.",
    "head.regression_head.": "boxes.",
}


class RetinaNetSettings(DetectorSettings, frozen=True):
    channels: PositiveInt = 256
    anchor_scale: PositiveFloat = 4  # the smallest anchor's side, in strides of its level
    nms_iou: Fraction = 0.5


class RetinaNet(OneStageDetector):
    box_coder = BoxCoder((1, 1, 1, 1))

    def __init__(self, settings: RetinaNetSettings, class_count: int) -> None:
        super().__init__()
        self.settings = settings
        pretrained = read_torchvision_weights(settings, RetinaNet_ResNet50_FPN_Weights.COCO_V1)
        backbone_settings = settings.model_copy(update={"weights": "none"}) if pretrained else settings
        self.backbone = ResNetFpn(backbone_settings, (2, 3, 4), settings.channels, extra_level_count=2)
        self.size_multiple, self.class_count, self.nms_iou = self.backbone.strides[-1], class_count, settings.nms_iou
        scales = [settings.anchor_scale * 2 ** (index / 3) for index in range(3)]
        self.anchor_shapes = [
            compute_anchor_shapes([scale * stride for scale in scales], [0.5, 1, 2]) for stride in self.backbone.strides
        ]
        self.scores = RetinaNetClassificationHead(settings.channels, len(self.anchor_shapes[0]), class_count)
        self.boxes = RetinaNetRegressionHead(settings.channels, len(self.anchor_shapes[0]))
        if pretrained:
            load_torchvision_weights(
                self, pretrained, TORCHVISION_PREFIXES, class_predictor_prefix="scores.cls_logits."
            )

    def forward(self, images: Tensor) -> HeadOutputs:
        levels = self.backbone(images)
        logits = [
            reshape_head_output(self.scores.cls_logits(self.scores.conv(level)), self.class_count) for level in levels
        ]
        offsets = [reshape_head_output(self.boxes.bbox_reg(self.boxes.conv(level)), 4) for level in levels]
        return HeadOutputs(logits, offsets, levels, (images.shape[3], images.shape[2]))

    def sum_image_losses(
        self, logits: Tensor, offsets: Tensor, anchors: Tensor, target: Target
    ) -> tuple[Tensor, Tensor, int]:
        positive, objects, background = match_candidates(anchors, target, 0.4, 0.5)
        expected_scores = torch.zeros_like(logits)
        expected_scores[positive, target.classes[objects]] = 1
        has_loss = background.index_fill(0, positive, True)
        score_loss = sigmoid_focal_loss(logits[has_loss], expected_scores[has_loss], reduction="sum")
        target_offsets = self.box_coder.encode_single(target.boxes[objects], anchors[positive])
        return score_loss, F.l1_loss(offsets[positive], target_offsets, reduction="sum"), len(positive)
