"""The interface between inference and the runtime that executes a network.

To add a backend, subclass `Backend` in a new file and add an entry to `BACKENDS` in `workflows/backends.py`.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from densecount.core.detections import Detections
from densecount.core.images import Pixels


@dataclass(frozen=True)
class Tiling:
    """A tile is a core, whose objects it reports, and a margin of context. Both are multiples of 32 pixels."""

    max_core_size: int = 1280
    margin: int = 96  # about three objects


ENCODER_TILING = Tiling(max_core_size=512, margin=32)  # for a network whose attention is quadratic in the pixel count


class Backend(ABC):
    """A subclass implements `predict_batch`. Its constructor takes any other input, such as example boxes."""

    max_batch_pixels = 0  # of all images in one `predict_batch` call, which always gets at least one image
    group_size = 1  # how many source images `map_items_in_batches` processes concurrently, to fill the batches
    tiling = Tiling()  # how `TiledBackend` splits a large image for this backend

    @abstractmethod
    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        """Each image's detections that score `min_score` or more, after non-maximum suppression, in its own pixels.

        The images have the same shape, and are already resized to the model's input scale.
        """

    def predict_images(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        """Like `predict_batch`, for any number of images of any shapes."""
        # Padding to a common shape would change the detections near the edges, so only equal shapes share a batch.
        indices_by_shape = defaultdict(list)
        for index, image in enumerate(images):
            indices_by_shape[image.shape].append(index)
        results: dict[int, Detections] = {}
        for (height, width, _), indices in indices_by_shape.items():
            for batch_indices in batched(indices, max(1, self.max_batch_pixels // (height * width))):
                batch = [images[index] for index in batch_indices]
                results |= zip(batch_indices, self.predict_batch(batch, min_score), strict=True)
        return [results[index] for index in range(len(images))]

    def __call__(self, image: Pixels, min_score: float) -> Detections:
        return self.predict_batch([image], min_score)[0]
