"""The images that a saved model trained or calibrated on. They are in a separate file, which `count` never reads."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from densecount.core.cpus import get_decoding_thread_count
from densecount.core.dataset import ImageInfo
from densecount.core.files import write_text_atomically
from densecount.errors import ImageError
from densecount.inference.card import STARTER_DIRECTORY, ModelCard, build_damaged_error
from densecount.workspace.image_hashes import ImageHashes
from densecount.workspace.index import Entry
from densecount.workspace.signatures import inspect_image

TRAINING_IMAGES_FILE = "training_images.json"


class TrainingImages(BaseModel, frozen=True):
    images: tuple[ImageHashes, ...]
    is_complete: bool = True  # false if the model, or one that it started from, was saved without this file

    @classmethod
    def read_file(cls, model_directory: Path) -> Self:
        path = model_directory / TRAINING_IMAGES_FILE
        if not path.exists():
            training = ModelCard.read_file(model_directory).training
            is_rendered_only = training is not None and not (training.labelled or training.unlabelled)
            is_starter = (
                model_directory.resolve() == STARTER_DIRECTORY.resolve()
            )  # its card counts rendered scenes as images
            return cls(images=(), is_complete=is_rendered_only or is_starter)
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise build_damaged_error(path) from error

    def write_file(self, model_directory: Path) -> None:
        write_text_atomically(model_directory / TRAINING_IMAGES_FILE, self.model_dump_json() + "\n")


def collect_training_images(
    images: Sequence[ImageInfo], entries: Sequence[Entry], initial_model: Path | None
) -> TrainingImages:
    """`images` and those of `initial_model`. An image is read only if `entries` lacks its current file."""
    inherited = TrainingImages.read_file(initial_model) if initial_model else TrainingImages(images=())
    entries_by_path = {entry.image.path: entry for entry in entries if entry.thumbnail}

    def hash_image(image: ImageInfo) -> ImageHashes | None:
        entry = entries_by_path.get(image.path)
        try:
            return ImageHashes.from_entry(entry if entry and entry.has_current_file() else inspect_image(image.path))
        except ImageError:  # training cannot decode it either
            return None

    with ThreadPoolExecutor(get_decoding_thread_count()) as pool:
        hashes = dict.fromkeys((*inherited.images, *filter(None, pool.map(hash_image, images))))
    # Sorted, so that the order does not reveal the file names.
    return TrainingImages(images=tuple(sorted(hashes, key=lambda image: image.id)), is_complete=inherited.is_complete)
