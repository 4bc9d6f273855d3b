"""Pseudo-labels for unlabelled images, from any predictor: an EMA, a frozen pretrained model or another network."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from densecount.core.boxes import compute_median_size
from densecount.core.dataset import ImageInfo, LabelledImage, Labels
from densecount.core.detections import SCORE_FLOOR
from densecount.inference.augmentation import TEST_TIME_AUGMENTATIONS
from densecount.inference.out_of_distribution import is_in_distribution
from densecount.inference.predictor import Predictor
from densecount.inference.resize import ObjectScale
from densecount.inference.screening import ScreeningBackend


@dataclass(frozen=True)
class PseudoLabelPolicy:
    """Which detections become objects, and which become regions that the loss ignores."""

    object_score: float  # the minimum score of an object
    ignore_score: float = math.inf  # a detection from this score up to `object_score` is ignored
    view_count: int = 1  # of test-time augmentation
    # Undetected objects of these classes would be trained as background, so even their lowest scores are ignored.
    rare_classes: Sequence[int] = ()
    rejects_out_of_distribution: bool = False  # whether an image of something else gets no labels
    screens_tiles: bool = False  # see `ScreeningBackend`


class PseudoLabeler:
    """Turns a predictor's detections into training labels, in which the crowd boxes are the ignored regions."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.card = predictor.card
        self.group_size = predictor.backend.group_size  # the number of images that it labels most efficiently at once

    def label_images(self, images: Iterable[ImageInfo], policy: PseudoLabelPolicy) -> Iterator[Labels]:
        return self._predictor.map_images(partial(_label_image, policy), images)

    def compute_input_area(self, image: LabelledImage) -> int:
        """The approximate pixel count of the pass that gave `image` its pseudo-labels."""
        resize, boxes = self.card.resize, image.labels.objects.boxes
        if isinstance(resize, ObjectScale) and len(boxes):
            return math.prod(resize.compute_size_for_objects(image.size, compute_median_size(boxes)))
        return math.prod(resize.compute_initial_size(image.size))


def _label_image(policy: PseudoLabelPolicy, image: ImageInfo, predictor: Predictor) -> Labels:
    card, min_score = predictor.card, min(policy.object_score, policy.ignore_score)
    score_floor = min(min_score, SCORE_FLOOR) if len(policy.rare_classes) else min_score
    if policy.rejects_out_of_distribution:  # that test reads every detection above the count threshold
        score_floor = min(score_floor, card.threshold)
    if policy.screens_tiles:
        predictor = replace(predictor, backend=ScreeningBackend(predictor.backend, card, image.size))
    detections = predictor.detect_objects(image.path, score_floor, TEST_TIME_AUGMENTATIONS[: policy.view_count - 1])
    if policy.rejects_out_of_distribution and not is_in_distribution(card, detections.filter_by_score(card.threshold)):
        return Labels.from_arrays([])
    detections = detections[(detections.scores >= min_score) | np.isin(detections.classes, policy.rare_classes)]
    return Labels.from_arrays(detections.boxes, detections.classes, crowd=detections.scores < policy.object_score)


class PseudoLabelledImages(Sequence[ImageInfo]):
    """Images with fixed pseudo-labels. Each is labelled on first access, so a short stage does not label them all."""

    def __init__(self, images: Sequence[ImageInfo], labeler: PseudoLabeler, policy: PseudoLabelPolicy) -> None:
        self._images, self._labeler, self._policy = images, labeler, policy
        self._get_labelled_image = cache(self._label_image)
        self.box_counts: list[int] = []

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        return self._get_labelled_image(self._images[index])

    def _label_image(self, image: ImageInfo) -> LabelledImage:
        [labels] = self._labeler.label_images([image], self._policy)
        self.box_counts.append(len(labels))
        # An image without pseudo-boxes is ignored entirely, so that it is not trained as background.
        labels = labels if len(labels) else Labels.from_arrays([0, 0, *image.size], crowd=True)
        return LabelledImage(image.path, image.size, labels)
