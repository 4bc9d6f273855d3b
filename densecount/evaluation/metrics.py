"""The box metrics and count metrics of a set of images."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from densecount.core.dataset import Labels
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.evaluation.coco import IOU_50_INDEX, IOU_75_INDEX, compute_coco_curves
from densecount.evaluation.ignored_regions import find_ignored_boxes
from densecount.evaluation.points import get_object_classes
from densecount.evaluation.voc import compute_voc07_ap

MAX_DETECTIONS = 300  # per image, as in the papers
BOX_METRIC_NAMES = ("AP", "AP50", "AP75", "AP300", "AR300", "VOC07_mAP")
COUNT_METRIC_NAMES = ("photos", "objects", "MAE", "error_percent", "RMSE", "bias", "exact")
METRIC_HEADINGS = {"error_percent": "error"}  # where a heading differs from the JSON key
_FORMATS = {
    "error_percent": "{:.1f}%",
    "photos": "{}",
    "objects": "{}",
    "MAE": "{:.2f}",
    "RMSE": "{:.2f}",
    "bias": "{:+.2f}",
    "exact": "{:.1f}%",
}


@dataclass(frozen=True)
class Metrics:
    """The field names are JSON keys. Box metrics are from 0 to 100, or None if there is no ground-truth box."""

    AP: float | None
    AP50: float | None
    AP75: float | None
    AP300: float | None
    AR300: float | None
    AP_uncapped: float | None
    VOC07_mAP: float | None
    MAE: float
    error_percent: float | None  # of the mean true count, or None if that is 0
    RMSE: float
    bias: float  # predicted count minus true count
    exact: float  # percentage of images
    photos: int
    objects: int

    def format_metric(self, name: str) -> str:
        value = getattr(self, name)
        return "-" if value is None else _FORMATS.get(name, "{:.1f}").format(value)

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(Metrics)}
        return {name: None if value is None else round(value, 3) for name, value in values.items()}


@dataclass(frozen=True)
class DatasetMetrics(Metrics):
    """Box metrics are means over the classes with ground-truth boxes. Count metrics use each image's total."""

    per_class: dict[str, Metrics]

    def get_table_rows(self) -> list[tuple[str, Metrics]]:
        """A row for each class, after an overall row if there are several."""
        return [*[("all classes", self)] * (len(self.per_class) > 1), *self.per_class.items()]

    def to_json(self) -> dict[str, Any]:
        per_class = {name: metrics.to_json() for name, metrics in self.per_class.items()}
        return super().to_json() | {"per_class": per_class}


def compute_metrics(
    ground_truth: Sequence[Labels],
    predictions: Sequence[Detections],
    class_names: Sequence[str],
    threshold: float | Sequence[float],
    *,
    reference: bool = False,
    capped: bool = False,
) -> DatasetMetrics:
    """`predictions` include every score down to `SCORE_FLOOR`. Those at or above `threshold` are counted.

    `threshold` is one value, or one for each image. `reference` uses pycocotools, which is slower and gives equal
    results. `capped` applies `MAX_DETECTIONS` to every box metric except `AP_uncapped`.
    """
    if not ground_truth or len(ground_truth) != len(predictions):
        raise ValueError(f"cannot score predictions for {len(predictions)} images against {len(ground_truth)} labelled")
    class_count = len(class_names)
    predictions = list(map(remove_ignored_detections, ground_truth, predictions))
    counted = map(Detections.filter_by_score, predictions, np.broadcast_to(threshold, len(predictions)).tolist())
    # Each has a row for each image and a column for each class.
    true_counts = np.array([np.bincount(get_object_classes(labels), minlength=class_count) for labels in ground_truth])
    predicted_counts = np.array([np.bincount(detections.classes, minlength=class_count) for detections in counted])
    box_metrics = _compute_box_metrics(*select_boxed_images(ground_truth, predictions), class_count, reference, capped)

    def aggregate_classes(indices: Sequence[int]) -> dict[str, Any]:
        means = {name: _compute_mean_percent([values[i] for i in indices]) for name, values in box_metrics.items()}
        return means | _compute_count_metrics(true_counts[:, indices].sum(1), predicted_counts[:, indices].sum(1))

    per_class = {name: Metrics(**aggregate_classes([index])) for index, name in enumerate(class_names)}
    return DatasetMetrics(**aggregate_classes(range(class_count)), per_class=per_class)


def compute_guess_mae(ground_truth: Sequence[Labels], guess: float) -> float:
    """The MAE of giving every image the count `guess`."""
    return fmean(abs(len(get_object_classes(labels)) - guess) for labels in ground_truth)


def remove_ignored_detections(labels: Labels, detections: Detections) -> Detections:
    return detections[~find_ignored_boxes(labels, detections.boxes)]


def select_boxed_images(
    ground_truth: Sequence[Labels], predictions: Sequence[Detections]
) -> tuple[list[Labels], list[Detections]]:
    """The images without point labels. In the others, box metrics would take a point's detection for an error."""
    indices = [index for index, labels in enumerate(ground_truth) if not len(labels.points)]
    return [ground_truth[index] for index in indices], [predictions[index] for index in indices]


def _compute_count_metrics(true_counts: NDArray[np.int64], predicted_counts: NDArray[np.int64]) -> dict[str, Any]:
    errors = predicted_counts - true_counts
    return {
        "MAE": float(np.abs(errors).mean()),
        "error_percent": float(100 * np.abs(errors).sum() / true_counts.sum()) if true_counts.any() else None,
        "RMSE": float(np.sqrt(np.square(errors).mean())),
        "bias": float(errors.mean()),
        "exact": float(100 * (errors == 0).mean()),
        "photos": len(true_counts),
        "objects": int(true_counts.sum()),
    }


def _compute_box_metrics(
    ground_truth: Sequence[Labels], predictions: Sequence[Detections], class_count: int, reference: bool, capped: bool
) -> dict[str, Sequence[float | None]]:
    """Each metric's value for each class, from 0 to 1."""
    labelled_classes = {index for labels in ground_truth for index in labels.objects.classes.tolist()}
    if not labelled_classes:
        return dict.fromkeys((*BOX_METRIC_NAMES, "AP_uncapped"), (None,) * class_count)
    uncapped_predictions = [detections.filter_by_score(SCORE_FLOOR).sort_by_score() for detections in predictions]
    # COCO's `maxDets` applies to each class of an image; the papers' cap applies to the image.
    capped_predictions = [detections[:MAX_DETECTIONS] for detections in uncapped_predictions]
    capped_curves = compute_coco_curves(ground_truth, capped_predictions, class_count, reference=reference)
    uncapped_curves = capped_curves
    if max(map(len, uncapped_predictions)) > MAX_DETECTIONS:
        uncapped_curves = compute_coco_curves(ground_truth, uncapped_predictions, class_count, reference=reference)
    precision = (capped_curves if capped else uncapped_curves).precision

    def average_curves(curves: NDArray[np.float64]) -> list[float | None]:
        return [float(curve.mean()) if index in labelled_classes else None for index, curve in enumerate(curves)]

    return {
        "AP": average_curves(precision),
        "AP50": average_curves(precision[:, IOU_50_INDEX]),
        "AP75": average_curves(precision[:, IOU_75_INDEX]),
        "AP300": average_curves(capped_curves.precision),
        "AR300": average_curves(capped_curves.recall),
        "AP_uncapped": average_curves(uncapped_curves.precision),
        "VOC07_mAP": compute_voc07_ap(
            ground_truth, capped_predictions if capped else uncapped_predictions, class_count
        ),
    }


def _compute_mean_percent(fractions: Sequence[float | None]) -> float | None:
    values = [fraction for fraction in fractions if fraction is not None]
    return 100 * sum(values) / len(values) if values else None
