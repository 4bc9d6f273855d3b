"""The base class of anchor-based one-stage detectors."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder

from densecount.engine.models.detectors.anchors import AnchorShapes, generate_level_anchors
from densecount.engine.models.detectors.base import Detector, HeadOutputs, Losses, Predictions, Target
from densecount.engine.models.detectors.selection import apply_nms, clip_boxes, select_candidates


class OneStageDetector(Detector):
    box_coder: BoxCoder
    nms_iou: float
    anchor_shapes: list[AnchorShapes]

    def generate_anchors(self, outputs: HeadOutputs) -> Tensor:
        return torch.cat(generate_level_anchors(outputs, self.anchor_shapes))

    @abstractmethod
    def sum_image_losses(
        self, logits: Tensor, offsets: Tensor, anchors: Tensor, target: Target
    ) -> tuple[Tensor, Tensor, int]:
        """One image's classification loss, its box loss, and its number of positive anchors."""

    def compute_losses(self, outputs: HeadOutputs, targets: Sequence[Target]) -> Losses:
        anchors, images = self.generate_anchors(outputs), zip(*outputs.flatten_levels(), targets, strict=True)
        sums = (self.sum_image_losses(logits, offsets, anchors, target) for logits, offsets, target in images)
        score_losses, box_losses, positive_counts = zip(*sums, strict=True)
        losses = {"score": score_losses, "box": box_losses}
        return {name: torch.stack(values).sum() / max(sum(positive_counts), 1) for name, values in losses.items()}

    def detect_objects(self, outputs: HeadOutputs, min_score: float | Tensor) -> list[Predictions]:
        logits, offsets = outputs.flatten_levels()
        scores = logits.softmax(2)[:, :, 1:] if self.has_softmax_scores else logits.sigmoid()
        anchors, predictions = self.generate_anchors(outputs), []
        for index in range(len(scores)):
            rows, classes = select_candidates(scores[index], min_score)
            boxes = clip_boxes(self.box_coder.decode_single(offsets[index][rows], anchors[rows]), outputs.input_size)
            predictions.append(apply_nms(Predictions(boxes, scores[index][rows, classes], classes), self.nms_iou))
        return predictions
