"""A model with its backend: from an image to its detections at full size."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from densecount.core.boxes import Size, clip_boxes, compute_areas, rescale_boxes
from densecount.core.dataset import ImageInfo
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.images import Pixels
from densecount.inference.augmentation import (
    HORIZONTAL_FLIP,
    TEST_TIME_AUGMENTATIONS,
    Augmentation,
    TestTimeAugmentation,
)
from densecount.inference.backend import Backend
from densecount.inference.batching import map_items_in_batches
from densecount.inference.card import ModelCard
from densecount.inference.multiscale import MultiscalePipeline, PackedPipeline, Prediction
from densecount.inference.resize import ObjectScale
from densecount.inference.source import ImageSource


@dataclass(frozen=True)
class Predictor:
    card: ModelCard
    backend: Backend
    model_directory: Path = Path()

    def predict_image(
        self,
        image: Path | Pixels | ImageSource,
        threshold: float | None = None,
        augmentations: Sequence[Augmentation] = (),
        thorough: bool = False,
    ) -> Prediction:
        """Detections are sorted by descending score, in pixels of the upright, full-size image.

        `augmentations` are averaged with the unaugmented image. `thorough` applies all, and adds `FAR_SCALE_FACTOR`.
        """
        source = image if isinstance(image, ImageSource) else ImageSource(image)
        policy, augmentations = self.card.resize, TEST_TIME_AUGMENTATIONS if thorough else augmentations
        threshold = self.card.threshold if threshold is None else threshold
        # The scale search needs every detection above the card's threshold, and averaging needs the low scores too.
        min_score = min(threshold, SCORE_FLOOR if augmentations else self.card.threshold)
        if isinstance(policy, ObjectScale):
            input_size, prediction = self._predict_multiscale(source, policy, min_score, augmentations, thorough)
        else:
            input_size = policy.compute_initial_size(source.size)
            # A model with a fixed input size was trained at one scale, so its only augmentation is a flip.
            backend = TestTimeAugmentation(self.backend, [HORIZONTAL_FLIP]) if augmentations else self.backend
            prediction = Prediction(backend(source.get_pixels(input_size), min_score))
        boxes = clip_boxes(rescale_boxes(prediction.detections.boxes, input_size, source.size), source.size)
        detections = prediction.detections.replace_boxes(boxes)[compute_areas(boxes) > 0]
        return replace(prediction, detections=detections.filter_by_score(threshold).sort_by_score())

    def detect_objects(
        self,
        image: Path | Pixels | ImageSource,
        threshold: float | None = None,
        augmentations: Sequence[Augmentation] = (),
        thorough: bool = False,
    ) -> Detections:
        """The detections of `predict_image`, or none if the prediction is rejected."""
        return self.predict_image(image, threshold, augmentations, thorough).accepted_detections

    def map_images[Result](
        self, function: Callable[[ImageInfo, Self], Result], images: Iterable[ImageInfo]
    ) -> Iterator[Result]:
        """Yield `function(image, predictor)` for each image, in order. On a GPU the images share batches."""
        return map_items_in_batches(
            lambda image, backend: function(image, replace(self, backend=backend)),
            images,
            self.backend,
            lambda image: math.prod(image.size),
        )

    def _predict_multiscale(
        self,
        source: ImageSource,
        policy: ObjectScale,
        min_score: float,
        augmentations: Sequence[Augmentation],
        thorough: bool,
    ) -> tuple[Size, Prediction]:
        """The selected input size, and the prediction in its pixels."""
        pipeline_class = PackedPipeline if self.card.packed else MultiscalePipeline
        pipeline = pipeline_class(source, self.card, policy, self.backend, min_score)
        return pipeline.predict_objects(augmentations, thorough)
