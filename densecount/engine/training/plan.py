"""The training plan: every stage of a command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch

from densecount.core.dataset import ImageInfo, LabelledImage, TrainingData
from densecount.engine.components import resolve_component
from densecount.engine.distributed import DistributedContext
from densecount.engine.models.detectors.kinds import DETECTORS
from densecount.engine.training.budget import Budget, StageLength
from densecount.evaluation.calibration import CALIBRATION_IMAGE_COUNT
from densecount.evaluation.hold_out import HoldOut
from densecount.recipes.schema import (
    TEACHER_STAGE_NAMES,
    PlannedStageName,
    Recipe,
    SectionName,
    StageConfig,
    StageName,
)

MAX_CHECKED_IMAGES_UNDER_DEADLINE = 150
MIN_QUANTISED_MINUTES, MIN_QUANTISED_STEPS = 2, 250


@dataclass(frozen=True)
class TrainingRequest:
    """The inputs of a plan, apart from the devices. It can be pickled, for the other ranks."""

    recipe: Recipe
    data: TrainingData
    final_stage: StageName = "ssl"
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    initial_model: Path | None = None  # replaces the stages before `final_stage`
    stage_recipes: Mapping[SectionName, Recipe] = field(default_factory=dict)  # replace `recipe` in these stages


@dataclass(frozen=True)
class PlannedStage:
    name: PlannedStageName
    recipe: Recipe  # resolved. Each stage has its own, so that stages may differ in their detector
    data: TrainingData  # with the unlabelled images that this stage uses
    batch_size: int
    precision: torch.dtype | None
    sampling_seed: int
    length: StageLength
    fingerprint: str
    section: SectionName  # of `recipe`
    hold_out: HoldOut | None = None  # the labelled images that it is scored on, and does not train on
    uses_pseudo_boxes: bool = False  # whether it is a default method on real images, and not one of the papers'
    unseen_images: tuple[ImageInfo, ...] = ()  # unlabelled. It is calibrated on them, and does not train on them
    calibration_image_count: int = CALIBRATION_IMAGE_COUNT

    @property
    def config(self) -> StageConfig:
        return self.recipe.get_section(self.section)

    @property
    def sampled_labelled(self) -> tuple[LabelledImage, ...]:
        return self.hold_out.remaining if self.hold_out else self.data.labelled

    @property
    def sampled_unlabelled(self) -> tuple[ImageInfo, ...]:
        excluded_images = self.unseen_images + (self.hold_out.images if self.hold_out else ())
        return self.data.exclude_groups(self.data.unlabelled, excluded_images)

    def describe_setting(self, key: str) -> str:
        """Where the user changes this stage's `key`."""
        suffix = "in the teacher's recipe" if self.name in TEACHER_STAGE_NAMES else "with --set"
        return f"{self.section}.{key} {suffix}"

    @property
    def checked_images(self) -> Sequence[LabelledImage]:
        """The images that the stage's model checks for missing labels."""
        if self.name != "pretrain" or self.data.is_rendered:
            return ()
        return self.data.labelled[: MAX_CHECKED_IMAGES_UNDER_DEADLINE if self.length.is_timed else None]


@dataclass(frozen=True)
class TrainingPlan:
    """Each stage starts from the last model of its own network. A `teacher` stage's model supplies the pseudo-labels.

    A stage with a `step_limit` of 0 is skipped.
    """

    request: TrainingRequest
    distributed: DistributedContext
    stages: tuple[PlannedStage, ...]
    distillation_stages: tuple[PlannedStage, ...] = ()  # replace the last stage, if the `trial` stage's network wins
    notice: str = ""  # why there is no `trial` stage, if the recipe allows one

    def skip_pretraining(self) -> Self:
        """The plan after its first stage. The steps that `Budget.steps` gave that stage go to the last."""
        skipped_steps = self.stages[0].length.step_limit or 0

        def extend_last(stages: tuple[PlannedStage, ...]) -> tuple[PlannedStage, ...]:
            if not (stages and self.request.budget.steps):
                return stages
            length = StageLength((stages[-1].length.step_limit or 0) + skipped_steps)
            return *stages[:-1], replace(stages[-1], length=length)

        return replace(
            self, stages=extend_last(self.stages[1:]), distillation_stages=extend_last(self.distillation_stages)
        )

    def is_quantised(self, stage: PlannedStage) -> bool:
        """Whether the stage's graph gets 8-bit weights. That takes seconds, which a short run would notice."""
        settings, budget = resolve_component(DETECTORS, stage.recipe.detector, "detector").args[0], self.request.budget
        step_count = sum(each.length.step_limit or 0 for each in self.stages)
        is_short = budget.minutes < MIN_QUANTISED_MINUTES if budget.minutes else step_count < MIN_QUANTISED_STEPS
        return stage.name == self.request.final_stage and getattr(settings, "quantise", False) and not is_short

    def format_summary(self) -> str:
        request, world_size = self.request, self.distributed.world_size
        data, minutes = request.data, request.budget.minutes
        device = self.distributed.device.type + (f" x {world_size}" if world_size > 1 else "")
        unlabelled = f" and {len(data.unlabelled):,} unlabelled" if request.final_stage == "ssl" else ""
        images = f"{len(data.labelled):,} {'rendered' if data.is_rendered else 'labelled'}{unlabelled} photos"
        limit = f", {minutes:g} min in all" if minutes else ""
        return f"Recipe {request.recipe.name} on {device}, with {images}{limit}."
