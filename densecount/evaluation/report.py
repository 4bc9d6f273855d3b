"""The evaluation report: one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from densecount.core.boxes import rescale_boxes
from densecount.core.dataset import LabelledImage, Labels
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.images import load_image
from densecount.core.overlaps import match_boxes
from densecount.evaluation.charts import render_chart
from densecount.evaluation.coco import IOU_50_INDEX, IOU_75_INDEX, compute_coco_curves
from densecount.evaluation.metrics import (
    BOX_METRIC_NAMES,
    COUNT_METRIC_NAMES,
    METRIC_HEADINGS,
    DatasetMetrics,
    remove_ignored_detections,
    select_boxed_images,
)
from densecount.evaluation.points import get_object_classes, match_points
from densecount.inference.card import ModelCard
from densecount.inference.resize import scale_size

WORST_IMAGE_COUNT = 8
IMAGE_LONG_SIDE = 1100
MATCH_IOU = 0.5
POINT_RADIUS = 7
TRUE_POSITIVE_COLOUR, FALSE_NEGATIVE_COLOUR, FALSE_POSITIVE_COLOUR = "#56b4e9", "#ff288c", "#ffaa00"
LEGEND = {"correct": TRUE_POSITIVE_COLOUR, "missed": FALSE_NEGATIVE_COLOUR, "false positive": FALSE_POSITIVE_COLOUR}
STYLESHEET = """
body { font: 16px/1.4 sans-serif; max-width: 72em; margin: 1em auto; padding: 0 1em; overflow-wrap: anywhere }
table { border-collapse: collapse; display: block; overflow-x: auto; overflow-wrap: normal }
td, th { padding: .2em .7em; text-align: right; border-bottom: 1px solid #ccc }
tr > :first-child { text-align: left }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(28em, 100%), 1fr)); gap: 1.5em }
figure { margin: 0 } img, svg { width: 100% } svg { font-size: 13px } b.key { padding: 0 .4em; border: 3px solid }
"""


@dataclass(frozen=True, eq=False)
class _ImageErrors:
    image: LabelledImage
    detections: Detections  # at the threshold
    is_false_negative: NDArray[np.bool_]  # for each labelled object: the boxes, then the points
    is_false_positive: NDArray[np.bool_]  # for each detection

    @property
    def error_count(self) -> int:
        return int(self.is_false_negative.sum() + self.is_false_positive.sum())


def render_report(
    scores: DatasetMetrics,
    images: Sequence[LabelledImage],
    predictions: Sequence[Detections],
    card: ModelCard,
    notes: Sequence[str],
    alert: str | None,
) -> str:
    ground_truth = [image.labels for image in images]
    predictions = list(map(remove_ignored_detections, ground_truth, predictions))
    counted = [detections.filter_by_score(card.threshold) for detections in predictions]
    worst_errors = sorted(map(_find_errors, images, counted), key=lambda errors: -errors.error_count)
    charts = (
        _render_count_chart(ground_truth, counted),
        _render_precision_chart(scores, *select_boxed_images(ground_truth, predictions)),
        _render_training_charts(card),
    )
    legend = " ".join(f'<b class=key style="border-color: {colour}">{name}</b>' for name, colour in LEGEND.items())
    sections = [
        "<h1>densecount evaluation</h1>",
        *([f"<h2 role=alert>{escape(alert)}</h2>"] if alert else []),
        *(f"<p>{escape(note)}</p>" for note in notes),
        _render_table(scores),
        f"<div class=grid>{''.join(charts)}</div>",
        "<h2>The worst photos</h2>",
        f"<p>{legend}</p>",
        f"<div class=grid>{''.join(map(_render_error_figure, worst_errors[:WORST_IMAGE_COUNT]))}</div>",
    ]
    head = '<meta charset=utf-8><meta name=viewport content="width=device-width"><title>densecount evaluation</title>'
    return f"<!doctype html><html lang=en>{head}<style>{STYLESHEET}</style>\n" + "\n".join(sections) + "\n</html>\n"


def _render_table(scores: DatasetMetrics) -> str:
    columns = COUNT_METRIC_NAMES if scores.AP is None else BOX_METRIC_NAMES + COUNT_METRIC_NAMES
    rows = ["<th>" + "".join(f"<th>{METRIC_HEADINGS.get(column, column)}" for column in columns)]
    for name, metrics in scores.get_table_rows():
        rows.append(f"<th>{escape(name)}" + "".join(f"<td>{metrics.format_metric(column)}" for column in columns))
    return "<table>" + "".join(f"<tr>{row}" for row in rows) + "</table>"


def _render_count_chart(ground_truth: Sequence[Labels], counted: Sequence[Detections]) -> str:
    true_counts = [len(get_object_classes(labels)) for labels in ground_truth]
    points = list(zip(true_counts, map(len, counted), strict=True))
    maximum = max(map(max, points))
    return render_chart("Counted against true", "true count", {"exact": [(0, 0), (maximum, maximum)]}, points)


def _render_precision_chart(
    scores: DatasetMetrics, ground_truth: Sequence[Labels], predictions: Sequence[Detections]
) -> str:
    has_boxes = [metrics.AP is not None for metrics in scores.per_class.values()]
    if not any(has_boxes):
        return ""
    predictions = [detections.filter_by_score(SCORE_FLOOR) for detections in predictions]
    curves = compute_coco_curves(ground_truth, predictions, len(has_boxes), reference=False)
    precision, recall = curves.precision[has_boxes].mean(0), np.linspace(0, 1, 101)
    iou_indices = {"IoU 0.5": IOU_50_INDEX, "IoU 0.75": IOU_75_INDEX}
    series = {name: list(zip(recall, precision[index], strict=True)) for name, index in iou_indices.items()}
    return render_chart("Precision against recall", "recall", series)


def _render_training_charts(card: ModelCard) -> str:
    history = card.training.history if card.training else []
    names = dict.fromkeys(name for row in history for name in row if name != "step")
    loss_series = {name: [(row["step"], row[name]) for row in history if name in row] for name in names}
    pseudo_label_series = {name: loss_series.pop(name) for name in names if name.startswith("pseudo-boxes")}
    charts = {"Training losses, last stage": loss_series, "Pseudo-labels": pseudo_label_series}
    return "".join(render_chart(title, "step", series) for title, series in charts.items() if series)


def _find_errors(image: LabelledImage, detections: Detections) -> _ImageErrors:
    """Boxes are matched first, and points with the remaining detections. A wrong class is one error of each kind."""
    labels, true_classes = image.labels.objects, get_object_classes(image.labels)
    box_rows, box_detection_rows = match_boxes(labels.boxes, detections.boxes, MATCH_IOU)
    remaining_rows = np.setdiff1d(np.arange(len(detections)), box_detection_rows)
    point_rows, remaining_indices = match_points(labels.points, detections.boxes[remaining_rows])
    label_rows = np.concatenate([box_rows, len(labels) + point_rows])
    detection_rows = np.concatenate([box_detection_rows, remaining_rows[remaining_indices]])
    is_same_class = true_classes[label_rows] == detections.classes[detection_rows]
    is_false_negative = ~np.isin(np.arange(len(true_classes)), label_rows[is_same_class])
    is_false_positive = ~np.isin(np.arange(len(detections)), detection_rows[is_same_class])
    return _ImageErrors(image, detections, is_false_negative, is_false_positive)


def _render_error_figure(errors: _ImageErrors) -> str:
    image, detections, labels = errors.image, errors.detections, errors.image.labels.objects
    size = scale_size(image.size, IMAGE_LONG_SIDE / max(image.size))
    canvas = Image.fromarray(load_image(image.path, size))
    draw = ImageDraw.Draw(canvas)
    is_missed_box, is_missed_point = np.split(errors.is_false_negative, [len(labels)])
    for boxes, colour, width in (
        (detections.boxes[~errors.is_false_positive], TRUE_POSITIVE_COLOUR, 1),
        (labels.boxes[is_missed_box], FALSE_NEGATIVE_COLOUR, 4),
        (detections.boxes[errors.is_false_positive], FALSE_POSITIVE_COLOUR, 4),
    ):
        for box in rescale_boxes(boxes, image.size, size).tolist():
            draw.rectangle(box, outline=colour, width=width)
    for point in (labels.points[is_missed_point] * np.divide(size, image.size)).tolist():
        draw.circle(point, POINT_RADIUS, FALSE_NEGATIVE_COLOUR)
    buffer = io.BytesIO()
    canvas.save(buffer, "JPEG", quality=80)
    name, data = escape(image.path.name), base64.b64encode(buffer.getvalue()).decode()
    caption = (
        f"{name}: counted {len(detections)} of {len(errors.is_false_negative)}; "
        f"{errors.is_false_negative.sum()} missed, {errors.is_false_positive.sum()} false"
    )
    return f'<figure><img alt="{name}" src="data:image/jpeg;base64,{data}"><figcaption>{caption}</figcaption></figure>'
