"""Running a trained detector on labelled images, to set its threshold and box sizes and to find missing labels."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from densecount.core.boxes import find_truncated_boxes, rescale_boxes
from densecount.core.dataset import ImageInfo, LabelledImage, Labels, TrainingData
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.images import Pixels, crop_centre
from densecount.engine.models.detectors.base import Detector
from densecount.engine.models.torch_backend import TorchBackend
from densecount.engine.training.unseen_images import UnseenDetections
from densecount.engine.transforms.feeds.base import Feed
from densecount.evaluation.calibration import (
    CALIBRATION_IMAGE_COUNT,
    MIN_RELIABLE_IMAGE_COUNT,
    MIN_THRESHOLD_RATIO,
    calibrate_range,
    calibrate_threshold,
    compute_log_size_ratios,
    count_missing_labels,
    estimate_error_percent,
    has_sufficient_validation,
    select_calibration_images,
)
from densecount.evaluation.class_calibration import compute_logit_shifts, preserves_class_counts
from densecount.evaluation.hold_out import HoldOut
from densecount.evaluation.ignored_regions import find_ignored_boxes
from densecount.evaluation.metrics import compute_metrics
from densecount.inference.backend import Backend
from densecount.inference.batching import map_items_in_batches
from densecount.inference.card import ErrorEstimate, HeldOutScores, ModelCard
from densecount.inference.predictor import Predictor
from densecount.inference.resize import ObjectScale, ResizePolicy
from densecount.inference.tiles import TiledBackend

MIN_CUT_IMAGE_FRACTION = 0.8  # for `ModelCard.usually_cut`
QUANTISATION_IMAGE_COUNT, MAX_QUANTISATION_SIDE = 8, 512
PASSES_PER_UNSEEN_IMAGE = 3  # a scale search by the model, and one by the initial model


class CalibrationTiming(NamedTuple):
    image_seconds: float  # to decode and detect in one image of the mean area
    total_seconds: float  # of `calibrate_detector` and `generate_warnings`


def detect_at_known_scale(backend: Backend, resize: ResizePolicy, image: ImageInfo, pixels: Pixels) -> Detections:
    """`pixels` are `image` at its working size, so there is no scale search. Boxes are in full-size coordinates."""
    detections = (TiledBackend(backend) if isinstance(resize, ObjectScale) else backend)(pixels, SCORE_FLOOR)
    height, width, _ = pixels.shape
    return detections.replace_boxes(rescale_boxes(detections.boxes, (width, height), image.size))


class Calibrator:
    def __init__(
        self,
        detector: Detector,
        feed: Feed,
        data: TrainingData,
        checked_images: Sequence[LabelledImage],
        hold_out: HoldOut | None = None,
        image_count: int = CALIBRATION_IMAGE_COUNT,
        unseen_images: Sequence[ImageInfo] = (),
        unseen_deadline: float = math.inf,
    ) -> None:
        """`generate_warnings` searches `checked_images` for missing labels."""
        self._detector, self._feed, self._checked_images = detector.eval(), feed, checked_images
        self._backend = TorchBackend(detector)
        self._images, self._held_out_images = (
            select_calibration_images(data, image_count),
            hold_out.images if hold_out else (),
        )
        self._unseen_images, self._unseen_deadline = unseen_images, unseen_deadline
        self._unseen, self._is_threshold_refined = UnseenDetections(), False
        self._validation_count = len({*self._images} & {*data.validation})  # they come first
        self._detections: dict[LabelledImage, Detections] = {}
        self._is_training_data, self._is_rendered = not has_sufficient_validation(data), data.is_rendered
        self._has_class_calibration = len(data.classes) > 1 and detector.has_class_biases

    def describe_images(self) -> str:
        """Those that `calibrate_detector` chose the threshold on."""
        counts = {
            "validation": self._validation_count,
            "training": len(self._images) - self._validation_count,
            "unseen": len(self._unseen.accepted) * self._is_threshold_refined,
        }
        return " and ".join(f"{count} {kind}" for kind, count in counts.items() if count) + " photos"

    def calibrate_detector(
        self, card: ModelCard, threshold: float | None, min_ratio: float = MIN_THRESHOLD_RATIO
    ) -> tuple[ModelCard, float]:
        """Correct the detector's scores and boxes. Returns the card with its threshold, and the calibration AP."""
        min_ratio = max(min_ratio, self._detector.min_threshold_ratio)
        min_ratio = min_ratio if self._is_training_data and len(self._images) < MIN_RELIABLE_IMAGE_COUNT else 0
        labels, detections = [image.labels for image in self._images], list(self._detect_images(self._images))
        is_threshold_fixed = threshold is not None
        if self._has_class_calibration:
            best_threshold = calibrate_threshold(card, labels, detections, None, min_ratio).threshold
            detections = self._calibrate_classes(labels, detections, len(card.classes), best_threshold)
            threshold = best_threshold if threshold is None else threshold
        self._detections = dict(zip(self._images, detections, strict=True))
        card = calibrate_threshold(card, labels, detections, threshold, min_ratio)
        # The scale search needs a threshold, so the unseen images can only refine the first one.
        predictor = Predictor(card, self._backend)
        self._unseen = UnseenDetections.detect_images(predictor, self._unseen_images, self._unseen_deadline)
        if not is_threshold_fixed and (unseen := self._unseen.get_predictions(card)):
            refined_card = calibrate_threshold(card, labels, detections, None, min_ratio, unseen)
            # The refinement uses total counts, in which a rare class's errors are negligible.
            self._is_threshold_refined = not self._has_class_calibration or preserves_class_counts(
                labels, len(card.classes), (detections, card.threshold), (detections, refined_card.threshold)
            )
            card = refined_card if self._is_threshold_refined else card
        cut_count = sum(find_truncated_boxes(image.labels.objects.boxes, image.size).any() for image in self._images)
        is_usually_cut = not card.packed and cut_count >= MIN_CUT_IMAGE_FRACTION * len(self._images) > 2
        card = card.model_copy(update={"usually_cut": bool(is_usually_cut)})
        if not self._is_rendered:  # errors on rendered scenes say nothing about real images
            count = self._validation_count or len(labels)
            card = calibrate_range(card, labels[:count], detections[:count], are_held_out=self._validation_count > 0)
        size_factors = compute_log_size_ratios(
            labels, [result.filter_by_score(card.threshold) for result in detections]
        )
        self._detector.scale_boxes(torch.from_numpy(size_factors))
        return card, round(compute_metrics(labels, detections, card.classes, card.threshold).AP or 0, 1)

    def estimate_error(self, card: ModelCard, initial_predictor: Predictor | None) -> ErrorEstimate | None:
        """Call it after `calibrate_detector`. None if it had only training images, whose error is far too low."""
        if self._is_training_data and not self._unseen_images:
            return None
        estimate = ErrorEstimate(unseen_photos=len(self._unseen.accepted), rejected_photos=self._unseen.rejected_count)
        unseen = self._unseen.get_predictions(card)
        if self._unseen_images and not unseen:
            return estimate
        labels, detections = [image.labels for image in self._images], [self._detections[each] for each in self._images]
        fields = {"error_percent": estimate_error_percent(card, labels, detections, unseen)}
        if initial_predictor:
            change = self._unseen.compute_count_change(card.threshold, initial_predictor, self._unseen_deadline)
            fields["count_change_percent"] = change
        return estimate.model_copy(update=fields)

    def generate_warnings(self, threshold: float) -> Iterator[str]:
        remaining = self._detect_images([image for image in self._checked_images if image not in self._detections])
        for image in self._checked_images:
            detections = self._detections[image] if image in self._detections else next(remaining)
            if missing_count := count_missing_labels(image.labels, detections.filter_by_score(threshold)):
                yield f"{image.path} looks only partly labelled: about {missing_count} objects have no box."

    def score_held_out_images(self, card: ModelCard) -> HeldOutScores | None:
        if not (images := self._held_out_images):
            return None
        labels, detections = [image.labels for image in images], list(self._detect_images(images))
        metrics = compute_metrics(labels, detections, card.classes, card.threshold)
        scores = {"AP": round(metrics.AP or 0, 1), "error_percent": round(metrics.error_percent or 0, 1)}
        return HeldOutScores(photos=metrics.photos, objects=metrics.objects, **scores)

    def load_quantisation_inputs(self) -> list[Pixels]:
        images = self._images[:: math.ceil(len(self._images) / QUANTISATION_IMAGE_COUNT)]
        return [crop_centre(self._load_pixels(image), MAX_QUANTISATION_SIDE) for image in images]

    def measure_timing(self) -> CalibrationTiming:
        """Extrapolated from an image of the median area."""
        images = (*self._images, *self._checked_images, *self._held_out_images)
        areas = {image: math.prod(self._feed.compute_working_size(image)) for image in images}
        median_image = sorted(areas, key=areas.__getitem__)[len(areas) // 2]
        start_time = time.monotonic()
        self._load_pixels(median_image)  # cached for the calls below
        decoding_seconds = time.monotonic() - start_time
        self._detect_image(median_image, self._backend)  # a GPU's first call is slow
        start_time = time.monotonic()
        self._detect_image(median_image, self._backend)
        seconds_per_pixel = (time.monotonic() - start_time) / areas[median_image]
        second_pass_area = sum(areas[image] for image in self._images) if self._has_class_calibration else 0
        second_pass_area += sum(areas[image] for image in self._held_out_images if image in self._images)
        unseen_pass_count = PASSES_PER_UNSEEN_IMAGE * len(self._unseen_images)
        image_seconds = decoding_seconds + seconds_per_pixel * sum(areas.values()) / len(areas)
        unseen_seconds = unseen_pass_count * (decoding_seconds + seconds_per_pixel * areas[median_image])
        total_seconds = image_seconds * len(areas) + seconds_per_pixel * second_pass_area + unseen_seconds
        return CalibrationTiming(image_seconds, total_seconds)

    def _calibrate_classes(
        self, labels: Sequence[Labels], unshifted: list[Detections], class_count: int, threshold: float
    ) -> list[Detections]:
        """Shift each class's logits so that `threshold` is its best threshold. Returns the resulting detections."""
        shifts = compute_logit_shifts(labels, unshifted, class_count, threshold, self._is_training_data)
        self._detector.shift_logits(torch.from_numpy(shifts))
        shifted = list(self._detect_images(self._images))
        if preserves_class_counts(labels, class_count, (unshifted, threshold), (shifted, threshold)):
            return shifted
        # A cell predicts only its best class, so a shifted class can suppress a similar one.
        self._detector.shift_logits(-torch.from_numpy(shifts))
        return unshifted

    def _detect_images(self, images: Sequence[LabelledImage]) -> Iterator[Detections]:
        return map_items_in_batches(self._detect_image, images, self._backend, lambda image: math.prod(image.size))

    def _detect_image(self, image: LabelledImage, backend: Backend) -> Detections:
        detections = detect_at_known_scale(backend, self._feed.resize, image, self._load_pixels(image))
        return detections[~find_ignored_boxes(image.labels, detections.boxes)]

    def _load_pixels(self, image: LabelledImage) -> Pixels:
        return self._feed.load(image.path, self._feed.compute_working_size(image))
