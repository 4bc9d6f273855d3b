"""What marks an unedited photo: the examples that the user drew, or else the model."""

import hashlib
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from densecount.core.files import write_bytes_durably
from densecount.errors import DensecountError
from densecount.inference.card import CARD_FILE, STARTER_DIRECTORY
from densecount.inference.review_state import Box
from densecount.review.photos import Photo
from densecount.workflows.examples import load_example_model
from densecount.workflows.models import Model, load_predictor, resolve_model_directory
from densecount.workflows.review import Review
from densecount.workflows.review_transfer import rename_only_class
from densecount.workspace.settings import Workspace

MAX_CACHED_REVIEWS = 128


class Examples(BaseModel, frozen=True):
    photo_id: str
    digest: str
    boxes: tuple[Box, ...]
    class_name: str | None  # None for the default name
    model_key: str  # of the model that they override. A newly trained model takes over from them.


@dataclass(frozen=True)
class Detector:
    key: str  # changes whenever the marks would
    description: str
    load_model: Callable[[], Model]
    examples: Examples | None = None

    @property
    def chosen_class(self) -> str | None:
        return self.examples.class_name if self.examples else None


class Detectors:
    """Follows the workspace's current model and the saved examples, and runs one detection at a time."""

    def __init__(self, workspace: Workspace, photos: Mapping[str, Photo], model: Path | None, device: str) -> None:
        self._workspace, self._photos, self._model, self._device = workspace, photos, model, device
        self._examples_file = workspace.state_directory / "review" / "examples.json"
        self._lock = threading.RLock()
        self._models: dict[str, Model] = {}
        self._detect_once = lru_cache(MAX_CACHED_REVIEWS)(self._detect_objects)
        self._model_detector = self._create_model_detector()
        self._load_model(self._model_detector)  # a missing or damaged model fails before the server starts
        self.examples_error = ""

    def get_current(self) -> Detector:
        with suppress(DensecountError, OSError):  # settings that are being edited leave the model as it was
            self._model_detector = self._create_model_detector()
        with suppress(OSError, ValidationError, KeyError, DensecountError):
            examples = Examples.model_validate_json(self._examples_file.read_bytes())
            # Confirm can clear the current model, and the starter that follows has not learnt from the examples.
            is_superseded = examples.model_key != self._model_detector.key and (
                self._model or self._workspace.get_current_model()
            )
            is_current = not (is_superseded or self.examples_error)
            if is_current and examples.digest == self._photos[examples.photo_id].read_digest():
                return self._create_example_detector(examples)
        return self._model_detector

    def load_current(self) -> bool:
        """Returns False after disabling saved examples that cannot be used, as in the count-only install."""
        detector = self.get_current()
        try:
            self._load_model(detector)
        except DensecountError as error:
            if not detector.examples:
                raise
            self.examples_error = str(error)
            return False
        return True

    def create_detector(self, photo: Photo, boxes: tuple[Box, ...], class_name: str | None) -> Detector:
        """The detector for these examples, or without any the model. `select_detector` makes it the current one."""
        if not boxes:
            return self._model_detector
        current = self.get_current().examples
        if class_name is None and current and current.photo_id == photo.id:  # a reloaded page has no class chosen
            class_name = current.class_name
        return self._create_example_detector(
            Examples(
                photo_id=photo.id,
                digest=photo.read_digest(),
                boxes=boxes,
                class_name=class_name,
                model_key=self._model_detector.key,
            )
        )

    def select_detector(self, detector: Detector) -> None:
        self.examples_error = ""
        if detector.examples:
            write_bytes_durably(self._examples_file, detector.examples.model_dump_json().encode())
        else:
            self._examples_file.unlink(missing_ok=True)

    def _load_model(self, detector: Detector) -> Model:
        with self._lock:
            if detector.key not in self._models:
                model = detector.load_model()
                kept_models = {key: each for key, each in self._models.items() if key == self._model_detector.key}
                self._models = kept_models | {detector.key: model}
            return self._models[detector.key]

    def create_review(self, detector: Detector, photo: Photo) -> Review:
        with self._lock:
            self._load_model(detector)
            review = Review.from_state(self._detect_once(detector.key, photo.path, photo.read_digest()))
        return rename_only_class(review, detector.chosen_class) if detector.chosen_class else review

    def _detect_objects(self, detector_key: str, path: Path, digest: str) -> dict[str, Any]:
        return Review(path, model=self._models[detector_key]).get_state()

    def _create_model_detector(self) -> Detector:
        directory = resolve_model_directory(self._workspace, self._model)
        card_file = directory / CARD_FILE
        key = hashlib.sha256(card_file.read_bytes()).hexdigest()[:16] if card_file.is_file() else str(directory)
        name = self._workspace.shorten_path(directory).as_posix()
        return Detector(
            key,
            "the starter model" if directory == STARTER_DIRECTORY else f"the model {name}",
            lambda: Model(load_predictor(self._workspace, directory, self._device)),
        )

    def _create_example_detector(self, examples: Examples) -> Detector:
        photo = self._photos[examples.photo_id]

        def load_model() -> Model:
            return load_example_model(photo.path, examples.boxes, (), self._device)

        key = hashlib.sha256(examples.model_dump_json().encode()).hexdigest()[:16]
        quantity = f"{len(examples.boxes)} example{'s' if examples.boxes[1:] else ''}"
        return Detector(key, f"{quantity} in {photo.name}", load_model, examples)
