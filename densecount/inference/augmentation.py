"""Test-time augmentation: averaging the detections of rescaled and flipped copies of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from densecount.core.boxes import flip_boxes, rescale_boxes
from densecount.core.detections import Detections
from densecount.core.images import Pixels, resize_pixels
from densecount.core.overlaps import match_boxes
from densecount.inference.backend import Backend
from densecount.inference.resize import scale_size

MATCH_IOU = 0.5


@dataclass(frozen=True)
class Augmentation:
    scale_factor: float
    is_flipped: bool

    def predict_augmented_batch(self, backend: Backend, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        """The detections in the augmented images, in the coordinates of `images`, which have the same shape."""
        size = images[0].shape[1], images[0].shape[0]
        scaled_size = scale_size(size, self.scale_factor)
        augmented_images = [resize_pixels(image, scaled_size)[:, :: -1 if self.is_flipped else 1] for image in images]
        results = []
        for detections in backend.predict_images(augmented_images, min_score):
            boxes = rescale_boxes(detections.boxes, scaled_size, size)
            results.append(detections.replace_boxes(flip_boxes(boxes, size[0]) if self.is_flipped else boxes))
        return results


HORIZONTAL_FLIP = Augmentation(1, True)
TEST_TIME_AUGMENTATIONS = (Augmentation(2**0.25, True), Augmentation(2**-0.25, True), Augmentation(2**0.5, False))


class TestTimeAugmentation(Backend):
    """Wraps a backend, and averages its detections over the unaugmented image and each of `augmentations`."""

    def __init__(self, backend: Backend, augmentations: Sequence[Augmentation]) -> None:
        self._backend, self._augmentations = backend, augmentations
        self.max_batch_pixels, self.tiling = backend.max_batch_pixels, backend.tiling

    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        results = [self._backend.predict_batch(images, min_score)]
        for augmentation in self._augmentations:
            results.append(augmentation.predict_augmented_batch(self._backend, images, min_score))
        return [fuse_detections(image_results) for image_results in zip(*results, strict=True)]


def fuse_detections(detection_sets: Sequence[Detections]) -> Detections:
    """One detection for each object: the score-weighted mean of its boxes, and its mean score over all sets.

    Its embedding is that of the first set that contains it.
    """
    fused = Detections.from_arrays()  # the scores are sums until the last line
    for detections in detection_sets:
        rows, matched_rows = match_boxes(fused.boxes, detections.boxes, MATCH_IOU)
        matched = detections[matched_rows]
        fused.classes[rows] = np.where(matched.scores > fused.scores[rows], matched.classes, fused.classes[rows])
        fused.scores[rows] += matched.scores
        fused.boxes[rows] += (matched.boxes - fused.boxes[rows]) * (matched.scores / fused.scores[rows])[:, None]
        fused = Detections.concatenate_detections([fused, detections.remove_rows(matched_rows)])
    return replace(fused, scores=fused.scores / np.float32(len(detection_sets)))
