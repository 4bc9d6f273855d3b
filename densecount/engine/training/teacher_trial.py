"""Whether a run has the photos, the budget and the encoder to try the large network as its teacher."""

import math

import torch

from densecount.core.cpus import get_available_cpu_count
from densecount.core.dataset import TrainingData
from densecount.engine import devices
from densecount.engine.models.encoder import fetch_encoder_weights
from densecount.engine.models.saving import find_initial_model
from densecount.engine.training.budget import Budget
from densecount.errors import EncoderUnavailableError
from densecount.evaluation.hold_out import HoldOut, hold_out_images
from densecount.inference.card import STARTER_DIRECTORY
from densecount.recipes.loading import DEFAULT_RECIPE, load_recipe
from densecount.recipes.schema import Recipe

MIN_UNLABELLED_COUNT = 10
MIN_STEPS, MIN_MINUTES = 1500, 5  # with less, the large network's fixed costs leave too little for its student
# With fewer than this multiple of pretraining's own steps, the small network lacks steps rather than labels.
MIN_PRETRAIN_MULTIPLE = 2
# Nominal rates of one core. A measured rate would vary, and a resumed command must get the same plan.
FULL_PRECISION_STEPS_PER_MINUTE, HALF_PRECISION_STEPS_PER_MINUTE = 100, 230
MAX_USEFUL_CPU_COUNT = 6
OFFLINE_NOTICE = "The large network's encoder could not be downloaded, so the small network is its own teacher."


def allows_trial(recipe: Recipe) -> bool:
    """`recipe` is resolved. A trial must not discard its own settings, or score a model on its training images."""
    has_own_settings = recipe.ssl != load_recipe(DEFAULT_RECIPE).ssl or recipe.threshold is not None or recipe.packed
    has_untrained_weights = find_initial_model(recipe.detector) in (None, STARTER_DIRECTORY)
    return (
        bool(recipe.distillation) and recipe.detector.kind == "dense" and has_untrained_weights and not has_own_settings
    )


def plan_hold_out(
    data: TrainingData, budget: Budget, device: torch.device, pretrain_steps: int
) -> tuple[HoldOut | None, str]:
    """The images on which to compare the two networks; or None, and a notice of why only the small one is tried."""
    if data.is_rendered or not data.unlabelled:
        return None, ""
    min_steps = max(MIN_STEPS, MIN_PRETRAIN_MULTIPLE * pretrain_steps)
    min_minutes = max(MIN_MINUTES, math.ceil(min_steps / _get_steps_per_minute(device)))
    if len(data.exclude_groups(data.unlabelled, data.labelled + data.validation)) < MIN_UNLABELLED_COUNT:
        requirement = f"{MIN_UNLABELLED_COUNT} different unlabelled photos"
    elif not (hold_out := hold_out_images(data)):
        requirement = "2 different labelled photos, one of which has no class of its own"
    elif (budget.steps or math.inf) < min_steps:
        requirement = f"--steps {min_steps} or more"
    elif (budget.minutes or math.inf) < min_minutes:
        requirement = f"--minutes {min_minutes} or more"
    else:
        try:
            fetch_encoder_weights()
        except EncoderUnavailableError:
            return None, OFFLINE_NOTICE
        return hold_out, ""
    return None, f"Trying the large network as the teacher needs {requirement}."


def _get_steps_per_minute(device: torch.device) -> float:
    if device.type != "cpu":
        return math.inf
    rate = HALF_PRECISION_STEPS_PER_MINUTE if devices.get_half_precision(device) else FULL_PRECISION_STEPS_PER_MINUTE
    return rate * min(get_available_cpu_count(), MAX_USEFUL_CPU_COUNT)
