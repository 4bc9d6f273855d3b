"""What the dense and the large detector share."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from densecount.engine.models.detectors.base import Detector, DetectorSettings, HeadOutputs, Losses, Predictions, Target
from densecount.engine.models.detectors.dense_decoding import STRIDE, decode_boxes, select_detections
from densecount.engine.models.detectors.dense_loss import compute_dense_losses
from densecount.engine.models.detectors.padded_targets import PaddedTargets
from densecount.recipes.schema import Fraction


class CellSettings(DetectorSettings, frozen=True):
    cells_per_object: PositiveInt = 6
    box_weight: PositiveFloat = 2.0
    nms_iou: Fraction = 0.4


class CellDetector(Detector):
    """The losses, decoding and calibration of a detector with one output level at `STRIDE`."""

    settings: CellSettings
    has_static_loss = True
    has_class_biases = True

    def __init__(self, settings: CellSettings, class_count: int) -> None:
        super().__init__()
        self.settings, self.class_count = settings, class_count

    @abstractmethod
    def get_prediction_biases(self) -> tuple[Tensor, Tensor]:
        """Those of the class logits, and of the box offsets."""

    @torch.no_grad()
    def scale_boxes(self, log_factors: Tensor) -> None:
        _, bias = self.get_prediction_biases()
        bias[2:] += log_factors.to(bias)

    @torch.no_grad()
    def shift_logits(self, shifts: Tensor) -> None:
        bias, _ = self.get_prediction_biases()
        bias.add_(shifts.to(bias))

    def compute_losses(self, outputs: HeadOutputs, targets: Sequence[Target]) -> Losses:
        logits, padded_targets = outputs.logits[0][:, :, :, 0], PaddedTargets.from_targets(targets)
        score_loss, box_loss = compute_dense_losses(
            logits, decode_boxes(outputs), padded_targets, STRIDE, self.settings.cells_per_object
        )
        return {"score": score_loss, "box": self.settings.box_weight * box_loss}

    def detect_objects(self, outputs: HeadOutputs, min_score: float | Tensor) -> list[Predictions]:
        return select_detections(outputs, min_score, self.settings.nms_iou)
