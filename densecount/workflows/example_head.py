"""Training the bundled example head, on rendered scenes alone."""

from pathlib import Path

from densecount.core.filenames import validate_output_path
from densecount.core.files import stage_path
from densecount.core.reporting import Reporter
from densecount.engine.devices import choose_device
from densecount.engine.models.example_head import save_example_network
from densecount.engine.training.example_training import encode_scenes, train_example_network
from densecount.errors import UsageError

FIRST_SEED = 1000  # above the seeds of the tests and the benchmark


def train_example_head(output_path: Path, scene_count: int, step_count: int, device: str, reporter: Reporter) -> None:
    validate_output_path(output_path)
    if output_path.exists():
        raise UsageError(f"{output_path} already exists, and a model never overwrites anything; give a new name")
    chosen_device = choose_device(device, reporter)
    with stage_path(output_path) as partial_path:  # an unwritable directory then fails before training
        scenes = encode_scenes(range(FIRST_SEED, FIRST_SEED + scene_count), chosen_device, reporter)
        save_example_network(train_example_network(scenes, step_count, chosen_device, reporter), partial_path)
