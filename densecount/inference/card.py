"""A saved model: a directory with a JSON card, safetensors weights and an ONNX graph, and no pickle."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from densecount.core.files import write_text_atomically
from densecount.errors import DensecountError, UsageError
from densecount.inference.backend import Tiling
from densecount.inference.resize import ResizePolicy

FORMAT_VERSION = 1
CARD_FILE = "card.json"
WEIGHTS_FILE = "weights.safetensors"
GRAPH_FILE = "network.onnx"
STARTER_DIRECTORY = Path(__file__).parent.parent / "starter"
DEFAULT_TYPICAL_SCORE = 0.8


class HeldOutScores(BaseModel, frozen=True):
    """On photos that the model did not train on. The run chose its model by them, so they are not test scores."""

    photos: int
    objects: int
    AP: float
    error_percent: float


class ErrorEstimate(BaseModel, frozen=True):
    """The expected count error on new photos. Without `unseen_photos`, it was measured on validation photos."""

    error_percent: float | None = None  # None if there were too few such photos
    unseen_photos: int = 0  # unlabelled photos that the stage did not train on, except the rejected ones
    rejected_photos: int = 0  # as out of distribution
    count_change_percent: float | None = None  # on the unseen photos, from the counts of the stage's initial model


class TrainingProvenance(BaseModel, frozen=True):
    """How a model was trained."""

    stage: str
    recipe: dict[str, Any]
    fingerprint: str  # of the labels and settings that pretraining depends on
    initial_weights: str
    scored_network: str  # "teacher" or "student"
    labelled: int
    unlabelled: int
    mean_count: float | None = None  # of the labelled images, unless they were rendered
    seed: int
    steps: int
    seconds: float
    device: str
    threshold_chosen_on: str
    calibration_AP: float = 0  # on those images, to detect a collapse; it is not a test score
    held_out: HeldOutScores | None = None
    estimate: ErrorEstimate | None = None
    history: list[dict[str, float]]  # mean losses over each hundredth of the run


class MeasuredMetrics(BaseModel, frozen=True):
    """The model's errors on test images."""

    on: str
    MAE: float
    AP: float | None


class VersionHeader(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION


class ModelCard(VersionHeader, frozen=True):
    classes: tuple[str, ...] = Field(min_length=1)
    resize: ResizePolicy
    tiling: Tiling = Tiling()
    threshold: float = Field(ge=0, le=1)  # detections that score this or more are counted
    typical_score: float | None = None  # the median of the objects counted in the images that set the threshold
    range_factor: float = Field(default=1, gt=0)  # on the margins of each count's range
    packed: bool = False  # whether it counts only adjacent objects, and nothing in an out-of-distribution image
    usually_cut: bool = False  # whether its labelled images truncate objects, which is then not reported
    channels: str | None = None  # the `--channels` selection that it was trained with
    about: str = ""
    measured: MeasuredMetrics | None = None
    training: TrainingProvenance | None = None

    @model_validator(mode="before")
    @classmethod
    def supply_zoom(cls, values: Any) -> Any:
        """A card of release 0.1.0 has the training zoom only in its recipe."""
        match values:
            case {"resize": {"kind": "object_scale"} as resize, "training": {"recipe": {"feed": {"zoom": zoom}}}}:
                return values | {"resize": {"zoom": zoom} | resize}
        return values

    def interpolate_score(self, fraction: float) -> float:
        """The score that lies `fraction` of the way from the threshold to the typical score."""
        return self.threshold + fraction * max((self.typical_score or DEFAULT_TYPICAL_SCORE) - self.threshold, 0)

    @classmethod
    def read_file(cls, directory: Path) -> Self:
        path = directory / CARD_FILE
        if not path.is_file():
            raise UsageError(f"{directory} is not a saved model: give the directory that holds {CARD_FILE}.")
        text = path.read_bytes()
        try:
            version = VersionHeader.model_validate_json(text).format_version
            if version > FORMAT_VERSION:
                raise DensecountError(
                    f"{directory} has model format {version}, from a newer release: upgrade densecount."
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise build_damaged_error(path) from error

    def write_file(self, directory: Path) -> None:
        write_text_atomically(directory / CARD_FILE, self.model_dump_json(indent=2) + "\n")


def build_damaged_error(path: Path) -> DensecountError:
    return DensecountError(f"{path} is missing or damaged: copy the model again, or train a new one.")
