"""The large network: a light dense head on SAM 2's image encoder."""

from typing import Literal

from torch import Tensor

from densecount.engine.models.detectors.base import HeadOutputs
from densecount.engine.models.detectors.cell_detector import CellDetector, CellSettings
from densecount.engine.models.encoder import SIZE_MULTIPLE, create_encoder
from densecount.engine.models.example_head import ExampleHead, load_example_head
from densecount.errors import UsageError
from densecount.inference.backend import ENCODER_TILING


class LargeSettings(CellSettings, frozen=True):
    backbone: Literal["sam2_hiera_tiny"] = "sam2_hiera_tiny"
    weights: str = "pretrained"  # SAM 2.1's encoder, and the head that counts by example
    train_encoder: bool = False


class LargeDetector(CellDetector):
    size_multiple = SIZE_MULTIPLE
    tiling = ENCODER_TILING
    min_threshold_ratio = 0.45  # with a lower threshold, parts of objects bias its scale search

    def __init__(self, settings: LargeSettings, class_count: int) -> None:
        super().__init__(settings, class_count)
        if settings.weights not in ("pretrained", "none"):
            raise UsageError(f"detector.weights: there is no '{settings.weights}'. Use pretrained, none or a model.")
        is_pretrained = settings.weights == "pretrained"
        self.backbone = create_encoder(is_pretrained).requires_grad_(settings.train_encoder)
        self.head = load_example_head(class_count) if is_pretrained else ExampleHead(class_count)

    def forward(self, images: Tensor) -> HeadOutputs:
        return self.head(self.backbone(images))

    def get_prediction_biases(self) -> tuple[Tensor, Tensor]:
        return self.head.to_logits.get_parameter("bias"), self.head.to_offsets.get_parameter("bias")
