"""The interface between the training loop and a training method.

To add a method, subclass `Method` in a file of its own, and add it with its settings class to `kinds.METHODS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from densecount.core.dataset import ImageInfo, LabelledImage, TrainingData
from densecount.engine.methods.ema import ModelEma
from densecount.engine.methods.pseudo_labeler import PseudoLabeler, PseudoLabelledImages
from densecount.engine.models.detectors.base import Detector, Losses
from densecount.engine.models.torch_backend import TorchBackend
from densecount.engine.step_info import StepInfo
from densecount.engine.transforms.batches import Batch, BatchSampler, ImagePerturbation
from densecount.evaluation.calibration import MIN_THRESHOLD_RATIO
from densecount.inference.card import ModelCard
from densecount.inference.predictor import Predictor

PSEUDO_BOX_METRIC = "pseudo-boxes/photo"  # a key of `Method.get_metrics`, and of a saved model's history
MAX_WARM_UP_IMAGES = 500  # with more, labelling on first access continues through much of a stage


@dataclass(frozen=True)
class MethodContext:
    """The inputs of a method at the start of its stage."""

    student: Detector  # already on its device
    data: TrainingData
    card: ModelCard  # describes the student at the start of the stage
    seed: int
    precision: torch.dtype | None
    earlier_steps: int = 0  # of the stage that trained the student
    pseudo_labeler: PseudoLabeler | None = None  # None: the method's own teacher labels the images

    def get_pseudo_labeler(self, teacher: Detector) -> PseudoLabeler:
        """The injected labeler, or else one that runs `teacher`, which must be in evaluation mode."""
        return self.pseudo_labeler or PseudoLabeler(Predictor(self.card, TorchBackend(teacher, self.precision)))


class Method(nn.Module, ABC):
    """A way of training the student. Constructed as `Method(settings, context)`."""

    # Whether `forward` adds no device read to the detector's, and uses only the batch's images and targets.
    has_static_forward = False
    uses_unlabelled_images = True
    min_threshold_ratio = MIN_THRESHOLD_RATIO  # if the threshold is calibrated on a few training images

    def __init__(self, context: MethodContext) -> None:
        super().__init__()
        self.student = context.student
        self.teacher: ModelEma | None = None
        # The images that fill the next batch's unlabelled slots. Each has pseudo-labels or no labels.
        self.unlabelled: Sequence[ImageInfo] = ()
        self.perturb_image: ImagePerturbation | None = None  # produces `Batch.perturbed_images`

    @classmethod
    def validate_compatibility(cls, settings: Any, detector: Detector) -> str | None:
        """An error message if the method is not defined for `settings` on `detector`, or else None."""
        return None

    def prepare_step(self, step_info: StepInfo) -> None:
        """Called before the batch is sampled."""

    def sample_batch(self, sampler: BatchSampler, labelled: Sequence[LabelledImage], step_info: StepInfo) -> Batch:
        return sampler.sample_batch(labelled, self.unlabelled, step_info, self.perturb_image)

    @abstractmethod
    def forward(self, batch: Batch) -> Losses:
        """The step's weighted losses, which the loop sums. All computation that needs a gradient happens here."""

    def finish_step(self, batch: Batch) -> None:
        """Called after the optimiser has updated the student."""

    def get_metrics(self) -> dict[str, float]:
        """Metrics to report beside the losses."""
        return {}

    def is_warming_up(self) -> bool:
        """Whether its steps still include one-time work, so that their duration does not predict the stage's."""
        images = self.unlabelled
        return isinstance(images, PseudoLabelledImages) and len(images.box_counts) < len(images) <= MAX_WARM_UP_IMAGES

    def get_warnings(self) -> list[str]:
        """Warnings to print at the end of the stage."""
        return []

    def get_checkpoint_state(self) -> dict[str, Tensor]:
        """The state, other than weights, that a checkpoint must hold."""
        return {}

    def load_checkpoint_state(self, state: Mapping[str, Tensor]) -> None:
        """Restore the `state` that `get_checkpoint_state` returned."""

    def finish_stage(self, step_count: int) -> None:
        """Called once, after the last step of the stage."""

    def get_trained_detector(self) -> Detector:
        """The detector to save."""
        return self.teacher.detector if self.teacher else self.student
