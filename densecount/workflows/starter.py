"""Training the bundled starter model, on rendered scenes alone."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from densecount.core.dataset import TrainingData
from densecount.core.filenames import validate_output_path
from densecount.core.files import stage_path
from densecount.core.images import Pixels
from densecount.core.reporting import Reporter
from densecount.engine.devices import choose_device
from densecount.engine.distributed import DistributedContext
from densecount.engine.models.quantisation import quantise_graph
from densecount.engine.training.budget import Budget
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.engine.training.runner import StageRunner
from densecount.engine.training.stores import DirectoryStore
from densecount.errors import UsageError
from densecount.inference.card import GRAPH_FILE, ModelCard
from densecount.recipes.loading import load_recipe
from densecount.rendering import render_scene
from densecount.rendering.sets import MIXED_SCENE_SIZE, SCENE_KIND_CYCLE, render_mixed_scenes

ABOUT = (
    "It counts the round ends of packed bars, pipes and logs, seen end-on. It has seen only rendered scenes, "
    "and is not for other objects or for ends that lie apart."
)
QUANTISATION_SCENE_COUNT = 33
MAX_VALIDATION_SCENE_COUNT = 40
FIRST_SEED = 1000  # above the seeds of the sample and the tests


def train_starter(
    output_directory: Path,
    scene_count: int,
    steps: int | None,
    overrides: Sequence[str],
    device: str,
    reporter: Reporter,
) -> ModelCard:
    validate_output_path(output_directory)
    if output_directory.exists():
        raise UsageError(f"{output_directory} already exists, and a model never overwrites anything; give a new name")
    recipe, distributed = load_recipe("starter", overrides), DistributedContext(choose_device(device, reporter))
    budget, final_recipe = Budget(steps=steps), load_recipe("starter", [*overrides, "detector.fixed_statistics=true"])
    with tempfile.TemporaryDirectory() as directory:
        reporter.report_message(f"Rendering {scene_count:,} scenes.")
        data = _render_training_data(Path(directory), scene_count)
        plan = resolve_plan(
            TrainingRequest(recipe, data, budget=budget, stage_recipes={"ssl": final_recipe}), distributed
        )
        model = StageRunner(plan, reporter).run_plan(DirectoryStore.create_under(Path(directory), plan))
        card = ModelCard.read_file(model).model_copy(update={"about": ABOUT})
        card.write_file(model)
        quantise_graph(model / GRAPH_FILE, render_quantisation_scenes(min(scene_count, QUANTISATION_SCENE_COUNT)))
        with stage_path(output_directory) as partial_directory:
            shutil.copytree(model, partial_directory)
    return card


def _render_training_data(directory: Path, scene_count: int) -> TrainingData:
    labelled = render_mixed_scenes(directory, range(FIRST_SEED, FIRST_SEED + scene_count))
    # The hardest scenes have invisible objects, so calibration uses ordinary scenes.
    validation_seeds = range(FIRST_SEED - min(scene_count, MAX_VALIDATION_SCENE_COUNT), FIRST_SEED)
    validation = render_mixed_scenes(directory, validation_seeds, is_natural=True)
    return TrainingData(classes=("end",), labelled=labelled, validation=validation, is_rendered=True)


def render_quantisation_scenes(scene_count: int) -> list[Pixels]:
    """The inputs that set the ranges of the 8-bit activations."""
    return [
        render_scene(seed, SCENE_KIND_CYCLE[seed % len(SCENE_KIND_CYCLE)], MIXED_SCENE_SIZE).pixels
        for seed in range(scene_count)
    ]
