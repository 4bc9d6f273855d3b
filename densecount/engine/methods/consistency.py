"""The base of all consistency methods: their unlabelled images, and the student's forward pass."""

from collections.abc import Sequence

from torch import Tensor, nn

from densecount.engine.methods.base import Method, MethodContext
from densecount.engine.methods.ema import copy_frozen
from densecount.engine.methods.pseudo_labeler import PseudoLabelledImages, PseudoLabelPolicy
from densecount.engine.models.detectors.base import HeadOutputs, Losses, Target
from densecount.inference.resize import ObjectScale


class ConsistencyMethod(Method):
    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.unlabelled = context.data.unlabelled
        self._norm_layers = [layer for layer in self.student.modules() if isinstance(layer, nn.BatchNorm2d)]
        if isinstance(context.card.resize, ObjectScale) and context.earlier_steps:
            # The feed scales and positions crops by their boxes. These pseudo-boxes serve only that, and no loss.
            labeler = context.get_pseudo_labeler(copy_frozen(self.student))
            self.unlabelled = PseudoLabelledImages(self.unlabelled, labeler, PseudoLabelPolicy(labeler.card.threshold))

    def run_student(self, images: Tensor, targets: Sequence[Target]) -> tuple[Losses, HeadOutputs]:
        """The supervised losses of the first `len(targets)` images, and the outputs to compare for all images."""
        labelled = slice(len(targets))
        if not self._get_updating_norm_layers():
            outputs = self.student(images)
            return self.student.compute_losses(outputs[labelled], targets), outputs
        return self.student.compute_losses(self.student(images[labelled]), targets), self.predict_with_fixed_statistics(
            images
        )

    def predict_with_fixed_statistics(self, images: Tensor) -> HeadOutputs:
        """Batch statistics would make equal weights disagree, and let unlabelled images change the supervised loss."""
        layers = nn.ModuleList(self._get_updating_norm_layers()).eval()
        outputs = self.student(images)
        layers.train()
        return outputs

    def _get_updating_norm_layers(self) -> list[nn.BatchNorm2d]:
        return [layer for layer in self._norm_layers if layer.training]
