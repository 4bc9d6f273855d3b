"""Writing a detector as a saved model, and building one from a recipe or from a saved model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from densecount.core.files import stage_path
from densecount.core.images import Pixels
from densecount.engine.components import resolve_component
from densecount.engine.models.detectors.base import Detector
from densecount.engine.models.detectors.kinds import DETECTORS
from densecount.engine.models.export import export_onnx
from densecount.engine.models.quantisation import quantise_if_equivalent
from densecount.errors import UsageError
from densecount.inference.card import (
    CARD_FILE,
    GRAPH_FILE,
    STARTER_DIRECTORY,
    WEIGHTS_FILE,
    ModelCard,
    build_damaged_error,
)
from densecount.inference.training_images import TrainingImages
from densecount.recipes.schema import ComponentConfig


def save_model(
    detector: Detector,
    card: ModelCard,
    directory: Path,
    images: TrainingImages | None = None,
    quantisation_inputs: Sequence[Pixels] = (),
) -> None:
    """Without `quantisation_inputs`, the graph stays in floating point."""
    with stage_path(directory) as staging_directory:
        staging_directory.mkdir()
        weights = {name: tensor.cpu().contiguous() for name, tensor in detector.state_dict().items()}
        (staging_directory / WEIGHTS_FILE).write_bytes(save(weights))
        export_onnx(detector, staging_directory / GRAPH_FILE)
        if quantisation_inputs:
            quantise_if_equivalent(staging_directory / GRAPH_FILE, quantisation_inputs, card.threshold)
        card.write_file(staging_directory)
        if images:
            images.write_file(staging_directory)


def find_initial_model(config: ComponentConfig) -> Path | None:
    """The saved model that `detector.weights` names, or None."""
    path = Path(str((config.model_extra or {}).get("weights")))
    path = STARTER_DIRECTORY if path == Path(STARTER_DIRECTORY.name) else path
    return path if (path / CARD_FILE).is_file() else None


def build_detector(
    config: ComponentConfig, class_count: int, device: torch.device, initial_model: Path | None = None
) -> Detector:
    """A detector with the weights of the saved model `initial_model`, or else with those that the recipe names."""
    initial_model = initial_model or find_initial_model(config)
    if initial_model:
        config = config.model_copy(update={"weights": "none"})
    detector: Detector = resolve_component(DETECTORS, config, "detector")(class_count)
    if initial_model:
        _load_weights(
            detector, initial_model, has_same_class_count=len(ModelCard.read_file(initial_model).classes) == class_count
        )
    return detector.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_detector(directory: Path, device: torch.device) -> Detector:
    card = ModelCard.read_file(directory)
    if card.training is None:
        raise build_damaged_error(directory / CARD_FILE)
    return build_detector(
        ComponentConfig(**card.training.recipe["detector"]), len(card.classes), device, directory
    ).eval()


def _load_weights(detector: Detector, directory: Path, has_same_class_count: bool) -> None:
    try:
        saved_state = load_file(directory / WEIGHTS_FILE)
    except (OSError, SafetensorError) as error:
        raise build_damaged_error(directory / WEIGHTS_FILE) from error
    current_state = detector.state_dict()
    matching_state = {
        name: tensor
        for name, tensor in saved_state.items()
        if name in current_state and tensor.shape == current_state[name].shape
    }
    # A backbone supplies the buffers that older models lack, so only loading shows which tensors are missing.
    missing_keys = set(detector.load_state_dict(matching_state, strict=False).missing_keys) - saved_state.keys()
    # With a different class count, the class prediction layers keep their random initialisation.
    if (
        missing_keys
        or saved_state.keys() - current_state.keys()
        or (has_same_class_count and len(matching_state) != len(saved_state))
    ):
        raise UsageError(f"{directory} holds another kind of detector than the recipe's: change detector.weights.")
