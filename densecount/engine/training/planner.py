"""Resolving a training plan, once, from the recipe, the data, the device and the budget."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch

from densecount.core.channel_selection import get_channels
from densecount.core.dataset import ImageInfo, TrainingData
from densecount.engine import devices
from densecount.engine.components import resolve_component
from densecount.engine.distributed import DistributedContext
from densecount.engine.methods.base import Method
from densecount.engine.methods.distillation import DistillationSettings
from densecount.engine.methods.kinds import METHODS
from densecount.engine.methods.pseudo_boxes import PseudoBoxSettings
from densecount.engine.models.detectors.base import Detector
from densecount.engine.models.detectors.kinds import DETECTORS
from densecount.engine.training.budget import Budget, StageLength
from densecount.engine.training.plan import PlannedStage, TrainingPlan, TrainingRequest
from densecount.engine.training.recipe_resolution import resolve_recipe
from densecount.engine.training.teacher_trial import allows_trial, plan_hold_out
from densecount.engine.transforms.batches import compute_unlabelled_slots
from densecount.engine.transforms.feeds.base import Feed
from densecount.engine.transforms.feeds.kinds import FEEDS
from densecount.errors import UsageError
from densecount.evaluation.hold_out import HoldOut, select_unseen_images
from densecount.recipes.loading import load_recipe
from densecount.recipes.schema import (
    STAGE_NAMES,
    TEACHER_STAGE_NAMES,
    PlannedStageName,
    Recipe,
    SectionName,
    StageConfig,
)

MAX_TAUGHT_PRETRAIN_SHARE = 0.25  # a taught student gains more from the time than pretraining does
TEACHER_CALIBRATION_IMAGE_COUNT = 4  # the large network takes seconds for each


def resolve_plan(request: TrainingRequest, distributed: DistributedContext) -> TrainingPlan:
    """Raises `UsageError` for an invalid recipe. It loads no detector weights and writes no model."""
    data, device = request.data, distributed.device
    if not any(len(image.labels.objects) for image in data.labelled):
        raise UsageError("No labelled training photo holds an object: raise the split's ratio, or import labels.")
    recipe, planner = request.recipe, _StagePlanner(request, distributed)
    stages = []
    if request.final_stage == "ssl" and not request.initial_model and recipe.pretrain_share:
        stages.append((planner.plan_stage("pretrain"), recipe.pretrain_share))
    notice = ""
    if stages and allows_trial(stages[0][0].recipe):
        hold_out, notice = plan_hold_out(data, request.budget, device, stages[0][0].length.step_limit or 0)
        if hold_out:
            return _plan_with_trial(planner, hold_out)
    if request.final_stage == "ssl" and data.unlabelled and (settings := _get_distillation_settings(recipe, "ssl")):
        stages.append((planner.plan_stage("teacher", _load_teacher_recipe(recipe, settings)), settings.teacher_share))
    final_stage = planner.plan_stage(request.final_stage)
    return TrainingPlan(request, distributed, _apply_budget(request.budget, stages, final_stage), notice=notice)


class _StagePlanner:
    def __init__(self, request: TrainingRequest, distributed: DistributedContext) -> None:
        self.request, self.distributed = request, distributed
        self._validated_recipes: list[Recipe] = []

    def plan_stage(
        self,
        name: PlannedStageName,
        recipe: Recipe | None = None,
        section: SectionName | None = None,
        hold_out: HoldOut | None = None,
    ) -> PlannedStage:
        """Its length is the recipe's own."""
        request, data, device = self.request, self.request.data, self.distributed.device
        section = section or ("ssl" if name == "ssl" else "pretrain")
        recipe = recipe or request.stage_recipes.get(section, request.recipe)
        recipe = resolve_recipe(recipe, data.labelled, device.type)
        config, feed = recipe.get_section(section), create_feed(recipe, data)
        if recipe not in self._validated_recipes:
            _validate_components(recipe, feed, len(data.classes))
            self._validated_recipes.append(recipe)
        uses_pseudo_boxes = isinstance(_get_method_settings(recipe, section), PseudoBoxSettings)
        uses_pseudo_boxes &= bool(data.unlabelled) and config.unlabelled_share != 0 and not data.is_rendered
        batch_size = config.batch or devices.choose_batch_size(device, feed.pixels_per_sample)
        fingerprint = compute_fingerprint(recipe, data, request.seed)
        if hold_out:  # a reused model must have been scored on the same images, and trained on the same others
            images = hold_out.images + hold_out.remaining
            fingerprint += compute_fingerprint(recipe, replace(data, labelled=images), request.seed)
        stage = PlannedStage(
            name=name,
            recipe=recipe,
            data=_select_stage_data(config, data),
            batch_size=batch_size,
            precision=devices.get_half_precision(device) if recipe.mixed_precision else None,
            sampling_seed=2 * request.seed + (name == "ssl"),  # distinct for consecutive stages
            length=StageLength(0),
            fingerprint=fingerprint,
            section=section,
            hold_out=hold_out,
            uses_pseudo_boxes=uses_pseudo_boxes,
            # The papers' methods train on every unlabelled image, as published.
            unseen_images=select_unseen_images(data) if uses_pseudo_boxes else (),
        )
        return replace(stage, length=StageLength(_count_recipe_steps(stage, feed, self.distributed.world_size)))


def _plan_with_trial(planner: _StagePlanner, hold_out: HoldOut) -> TrainingPlan:
    """Both networks train without the held-out images. The large one, if it wins, then trains on them too."""
    request = planner.request
    if not (settings := _get_distillation_settings(request.recipe, "distillation")):
        raise UsageError("distillation.method.kind must be distillation; to use ssl alone, --set distillation=null.")
    teacher_recipe = _load_teacher_recipe(request.recipe, settings)

    def plan_teacher_stage(name: PlannedStageName, held_out: HoldOut | None) -> tuple[PlannedStage, float]:
        """Each of the two has half of the teacher's steps and share."""
        stage = planner.plan_stage(name, teacher_recipe, hold_out=held_out)
        if name == "trial" or request.budget.minutes:
            stage = replace(stage, calibration_image_count=TEACHER_CALIBRATION_IMAGE_COUNT)
        length = StageLength(math.ceil((stage.length.step_limit or 0) / 2))
        return replace(stage, length=length), settings.teacher_share / 2

    stages = [
        (planner.plan_stage("pretrain", hold_out=hold_out), request.recipe.pretrain_share),
        plan_teacher_stage("trial", hold_out),
    ]
    self_taught_stages = _apply_budget(request.budget, stages, planner.plan_stage("ssl"))
    student = planner.plan_stage("ssl", section="distillation", hold_out=hold_out)
    distillation_stages = _apply_budget(request.budget, [*stages, plan_teacher_stage("teacher", None)], student)
    return TrainingPlan(request, planner.distributed, self_taught_stages, distillation_stages[len(stages) :])


def _load_teacher_recipe(student_recipe: Recipe, settings: DistillationSettings) -> Recipe:
    """An `object_size` that the student's recipe sets applies to the teacher too."""
    object_size = (student_recipe.feed.model_extra or {}).get("object_size")
    return load_recipe(settings.teacher, [f"feed.object_size={object_size}"] if object_size else [])


def _apply_budget(
    budget: Budget, leading_stages: Sequence[tuple[PlannedStage, float]], final_stage: PlannedStage
) -> tuple[PlannedStage, ...]:
    """Each leading stage is paired with its fraction of the budget."""
    stages, fractions = [*(stage for stage, _ in leading_stages), final_stage], [share for _, share in leading_stages]
    if stages[0].name == "pretrain" and any(stage.name in TEACHER_STAGE_NAMES for stage in stages):
        fractions[0] = min(fractions[0], MAX_TAUGHT_PRETRAIN_SHARE)
    if sum(fractions) >= 1:
        key = f"{final_stage.section}.method.teacher_share"
        raise UsageError(f"{key} and pretrain_share leave nothing for the ssl stage: lower one.")
    lengths = budget.allocate_lengths(fractions, [stage.length.step_limit or 0 for stage in stages])
    return tuple(replace(stage, length=length) for stage, length in zip(stages, lengths, strict=True))


def create_feed(recipe: Recipe, data: TrainingData) -> Feed:
    return resolve_component(FEEDS, recipe.feed, "feed")(data)


def compute_fingerprint(recipe: Recipe, data: TrainingData, seed: int) -> str:
    """A digest of all that a pretrained model depends on, except its length. Image directories are not included."""
    excluded_keys = dict.fromkeys(("name", "description", "ssl", "distillation", "pretrain_share"), True)
    settings = recipe.model_dump_json(exclude={**excluded_keys, "detector": {"quantise"}})
    digest = hashlib.sha256(repr((settings, data.classes, seed)).encode())
    digest.update((get_channels() or "").encode())
    for image in data.labelled:
        digest.update(repr((image.path.name, image.size)).encode())
        for values in image.labels.boxes, image.labels.classes, image.labels.crowd:
            digest.update(values.tobytes())
    return digest.hexdigest()


def _get_method_settings(recipe: Recipe, section: SectionName) -> object:
    return resolve_component(METHODS, recipe.get_section(section).method, f"{section}.method").args[0]


def _get_distillation_settings(recipe: Recipe, section: SectionName) -> DistillationSettings | None:
    settings = _get_method_settings(recipe, section)
    return settings if isinstance(settings, DistillationSettings) else None


def _validate_components(recipe: Recipe, feed: Feed, class_count: int) -> None:
    """Raise if the feed, or the method of any stage, is not defined for the detector."""
    methods = [resolve_component(METHODS, recipe.get_section(name).method, f"{name}.method") for name in STAGE_NAMES]
    with torch.device("meta"):
        config = recipe.detector.model_copy(update={"weights": "none"})
        detector: Detector = resolve_component(DETECTORS, config, "detector")(class_count)
    if message := detector.validate_compatibility(feed.resize):
        raise UsageError(message)
    for method in methods:
        method_class: type[Method] = cast(type[Method], method.func)
        if message := method_class.validate_compatibility(method.args[0], detector):
            raise UsageError(message)


def _select_stage_data(config: StageConfig, data: TrainingData) -> TrainingData:
    if config.unlabelled_share == 0:
        return replace(data, unlabelled=())
    if config.reuse_labelled and not data.unlabelled:
        return replace(data, unlabelled=tuple(ImageInfo(image.path, image.size) for image in data.labelled))
    return data


def _count_recipe_steps(stage: PlannedStage, feed: Feed, world_size: int) -> int:
    """An epoch lasts until both the labelled and the unlabelled images have been sampled once."""
    config, batch_size = stage.config, stage.batch_size
    labelled, unlabelled = stage.data.labelled, stage.sampled_unlabelled
    if config.epochs is None or config.steps:
        return config.steps or 1
    slots = compute_unlabelled_slots(batch_size, config.unlabelled_share, len(labelled), len(unlabelled))

    def count_epoch_steps(images: Sequence[ImageInfo], samples_per_step: float) -> float:
        return sum(map(feed.count_samples, images)) / samples_per_step / world_size if samples_per_step else 0

    epoch_steps = max(count_epoch_steps(labelled, batch_size - slots), count_epoch_steps(unlabelled, slots))
    return math.ceil(min(max(config.epochs * epoch_steps, config.min_steps), config.max_steps or math.inf))
