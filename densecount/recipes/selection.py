"""Which recipe a training command uses, given its data and device."""

from collections.abc import Sequence

from densecount.core.dataset import TrainingData
from densecount.errors import UsageError
from densecount.recipes.loading import DEFAULT_RECIPE, NO_LABELS_RECIPE, load_recipe
from densecount.recipes.schema import Recipe, StageName

CUDA_RECIPE = "dense-medium"
# The sample only demonstrates the commands, and the starter model has already trained on such scenes.
SAMPLE_OVERRIDES = ("pretrain.max_steps=250", "ssl.max_steps=150", "distillation=null")


def select_recipe(
    named_recipe: Recipe | None,
    overrides: Sequence[str],
    data: TrainingData,
    final_stage: StageName,
    *,
    is_sample: bool,
    device_type: str,
) -> Recipe:
    """`named_recipe` is the one that --recipe or the workspace names, with `overrides` already applied."""
    if not data.labelled:
        if not data.unlabelled:
            raise UsageError("there are no photos to train on; run `densecount import LABELLED --unlabelled DIR`")
        if final_stage == "pretrain" or (named_recipe and named_recipe.name not in (DEFAULT_RECIPE, NO_LABELS_RECIPE)):
            raise UsageError("there are no labels; import some, or adapt the starter model with plain `train-ssl`")
        return load_recipe(NO_LABELS_RECIPE, overrides)
    if named_recipe:
        return named_recipe
    if is_sample:
        return load_recipe(DEFAULT_RECIPE, [*SAMPLE_OVERRIDES, *overrides])
    return load_recipe(CUDA_RECIPE if device_type == "cuda" else DEFAULT_RECIPE, overrides)
