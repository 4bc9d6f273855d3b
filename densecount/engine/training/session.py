"""The objects that train one planned stage on one rank."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from densecount.core.channel_selection import get_channels
from densecount.engine import devices
from densecount.engine.components import resolve_component
from densecount.engine.methods.base import Method, MethodContext
from densecount.engine.methods.kinds import METHODS
from densecount.engine.methods.pseudo_labeler import PseudoLabeler
from densecount.engine.models.saving import build_detector, load_detector
from densecount.engine.models.torch_backend import TorchBackend
from densecount.engine.step_info import StepInfo
from densecount.engine.training.calibration import Calibrator
from densecount.engine.training.loop import StepResult, run_training_loop
from densecount.engine.training.plan import PlannedStage, TrainingPlan
from densecount.engine.training.state import TrainingState
from densecount.engine.training.training_set import TrainingSet
from densecount.engine.transforms.batches import BatchSampler
from densecount.inference.card import ModelCard
from densecount.inference.predictor import Predictor

UNCALIBRATED_THRESHOLD = 0.4


class StageSession:
    def __init__(
        self,
        plan: TrainingPlan,
        stage: PlannedStage,
        training_set: TrainingSet,
        initial_model: Path | None = None,
        teacher_model: Path | None = None,
    ) -> None:
        """Without `initial_model`, the detector has the weights that the recipe names."""
        self.plan, self.stage, self.training_set = plan, stage, training_set
        config, device, feed = stage.config, plan.distributed.device, training_set.feed
        devices.keep_freed_memory()
        torch.manual_seed(plan.request.seed)
        student = build_detector(stage.recipe.detector, len(stage.data.classes), device, initial_model)
        self.initial_card = initial_card = ModelCard.read_file(initial_model) if initial_model else None
        inherited_fields = initial_card.model_dump(include={"threshold", "typical_score"}) if initial_card else {}
        card = ModelCard(classes=stage.data.classes, resize=feed.resize, threshold=UNCALIBRATED_THRESHOLD)
        self.card = card.model_copy(
            update=inherited_fields
            | {"packed": stage.recipe.packed, "channels": get_channels(), "tiling": student.tiling}
        )
        earlier_steps = initial_card.training.steps if initial_card and initial_card.training else 0
        labeler = PseudoLabeler(load_torch_predictor(teacher_model, device, stage.precision)) if teacher_model else None
        data = replace(stage.data, unlabelled=stage.sampled_unlabelled)
        context = MethodContext(student, data, self.card, stage.sampling_seed, stage.precision, earlier_steps, labeler)
        self.method: Method = resolve_component(METHODS, config.method, f"{stage.section}.method")(context)
        self.state = TrainingState(self.method, config.optimiser, device, stage.precision)
        self.batch_sampler = BatchSampler(
            feed,
            stage.batch_size,
            config.unlabelled_share,
            student.size_multiple,
            stage.sampling_seed,
            plan.distributed,
        )

    def run_steps(self, steps: Iterable[StepInfo]) -> Iterator[list[StepResult]]:
        config, labelled = self.stage.config.optimiser, self.training_set.mix_images(self.stage.sampled_labelled)
        return run_training_loop(self.state, labelled, self.batch_sampler, config, steps, self.stage.precision)

    def create_calibrator(self, unseen_deadline: float = math.inf) -> Calibrator:
        detector, stage = self.method.get_trained_detector(), self.stage
        return Calibrator(
            detector,
            self.training_set.feed,
            stage.data,
            stage.checked_images,
            stage.hold_out,
            stage.calibration_image_count,
            stage.unseen_images,
            unseen_deadline,
        )


def load_torch_predictor(model: Path, device: torch.device, precision: torch.dtype | None = None) -> Predictor:
    return Predictor(ModelCard.read_file(model), TorchBackend(load_detector(model, device), precision))
