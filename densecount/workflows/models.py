"""Loading a saved model, and the `Model` of the Python API."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from densecount.core.boxes import compute_sizes
from densecount.core.channel_selection import set_default_channels
from densecount.core.images import Pixels, validate_single_frame
from densecount.core.reporting import Reporter
from densecount.errors import ImageError, UsageError
from densecount.inference.bundles import select_central_bundle
from densecount.inference.card import STARTER_DIRECTORY, ModelCard
from densecount.inference.count_range import get_near_miss_threshold
from densecount.inference.example_predictor import ExamplePredictor
from densecount.inference.predictor import Predictor
from densecount.inference.regions import Region
from densecount.inference.result import Count
from densecount.inference.source import ImageSource
from densecount.workflows.backends import BackendRequest, load_backend
from densecount.workspace.settings import Workspace


@dataclass(frozen=True)
class Model:
    predictor: Predictor

    def count(
        self,
        photo: str | PathLike[str] | Pixels | ImageSource,
        *,
        threshold: float | None = None,
        region: Region | Sequence[float] | Sequence[Sequence[float]] | None = None,
        main_cluster: bool = False,
        thorough: bool = False,
        min_size: float = 0,
    ) -> Count:
        """`photo` is a path or a (height, width, 3) uint8 RGB array. The options are those of `densecount count`."""
        validate_min_size(min_size)
        source = self.open_photo(photo)
        threshold = self.resolve_threshold(threshold)
        region = region if region is None or isinstance(region, Region) else Region.parse_coordinates(region)
        if region and region.is_outside_image(source.size):
            raise ImageError("the photo", f"the region lies outside its {source.size[0]} x {source.size[1]} pixels")
        prediction = self.predictor.predict_image(source, get_near_miss_threshold(threshold), thorough=thorough)
        detections = region.select_detections(prediction.detections) if region else prediction.detections
        detections = detections[compute_sizes(detections.boxes) >= min_size]
        detections = select_central_bundle(detections, threshold, source.size) if main_cluster else detections
        return Count.from_prediction(
            replace(prediction, detections=detections), threshold, self.predictor.card, source.size
        )

    def open_photo(self, photo: str | PathLike[str] | Pixels | ImageSource) -> ImageSource:
        """Validate `photo`, and select the channels that this model was trained on."""
        if isinstance(photo, ImageSource):
            return photo
        use_model_channels(self.predictor.model_directory, self.predictor.card)
        return create_source(photo)

    def resolve_threshold(self, threshold: float | None) -> float:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(f"the threshold must be from 0 to 1, not {threshold:g}; omit it to use the model's own")
        return self.predictor.card.threshold if threshold is None else threshold


def validate_min_size(min_size: float) -> None:
    if not 0 <= min_size < math.inf:
        raise UsageError(f"the minimum size must be a finite number of pixels, 0 or more, not {min_size:g}")


def resolve_model_directory(workspace: Workspace, model: Path | None) -> Path:
    """The directory of `model`, or else of the workspace's current model, or else of the starter model."""
    if model == Path(STARTER_DIRECTORY.name) and not model.exists():
        return STARTER_DIRECTORY
    return model or workspace.get_current_model() or STARTER_DIRECTORY


def load_predictor(
    workspace: Workspace,
    model: Path | None = None,
    device: str = "auto",
    image_count: int = 1,
    thread_count: int = 0,
    reporter: Reporter = Reporter(),
) -> Predictor:
    """Load a model on the backend that suits the `BackendRequest` of these arguments."""
    model_directory = resolve_model_directory(workspace, model)
    card = ModelCard.read_file(model_directory)
    use_model_channels(model_directory, card)
    backend = load_backend(BackendRequest(model_directory, card, device, image_count, thread_count, reporter))
    return Predictor(card, backend, model_directory)


def use_model_channels(model_directory: Path, card: ModelCard) -> None:
    """Decode the channels that the model was trained on. The starter has none, and leaves the workspace's selection."""
    if model_directory != STARTER_DIRECTORY:
        set_default_channels(card.channels)


def describe_model(predictor: Predictor, threshold: float) -> str:
    """The model's name and purpose, and its measured error if that applies at `threshold`."""
    card, directory = predictor.card, predictor.model_directory
    name = "the bundled starter model" if directory == STARTER_DIRECTORY else f"the model {directory}"
    name = predictor.describe_examples() if isinstance(predictor, ExamplePredictor) else name
    sentences = [f"Using {name}, at threshold {threshold:g}.", card.about]
    if card.measured and threshold == card.threshold:
        sentences.append(f"Its counts were off by {card.measured.MAE:.1f} on average on {card.measured.on}.")
    return " ".join(filter(None, sentences))


def create_source(image: str | PathLike[str] | Pixels) -> ImageSource:
    if isinstance(image, str | PathLike):
        validate_single_frame(Path(image))
        return ImageSource(Path(image))
    pixels = np.asarray(image)
    pixels = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise UsageError(f"an array must be (height, width, 3) uint8 RGB or grey, not {pixels.shape} {pixels.dtype}")
    return ImageSource(pixels)
