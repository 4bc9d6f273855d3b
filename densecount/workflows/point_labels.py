"""Training data from point labels. A pretrained detector supplies the boxes, which are never stored as labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes, clip_boxes, compute_median_size, rescale_boxes
from densecount.core.dataset import ImageInfo, Labels, TrainingData
from densecount.core.detections import Detections
from densecount.core.point_boxes import estimate_point_boxes, match_detections, replace_points
from densecount.core.reporting import Reporter
from densecount.core.splits import DatasetSplit
from densecount.engine.devices import choose_device
from densecount.engine.models.detectors.large import LargeDetector, LargeSettings
from densecount.engine.models.torch_backend import TorchBackend
from densecount.errors import EncoderUnavailableError
from densecount.inference.backend import Backend
from densecount.inference.card import GRAPH_FILE, STARTER_DIRECTORY, ModelCard
from densecount.inference.onnx_backend import OnnxBackend
from densecount.inference.resize import ObjectScale
from densecount.inference.source import ImageSource
from densecount.inference.tiles import TiledBackend
from densecount.workspace.classes import select_used_classes
from densecount.workspace.index import Index
from densecount.workspace.label_ratio import LabelRatio

# Both teachers trained on objects of about this size. `usual_pixels` is not used.
TEACHER_SCALE = ObjectScale(object_size=32, usual_pixels=1)
MIN_SCORE = 0.1  # a point confirms that the object exists
MAX_PASS_COUNT, SIZE_TOLERANCE = 3, 1.3
STARTER_TRIAL_COUNT, MIN_STARTER_RECALL = 3, 0.7
# The large network takes seconds for each image on a CPU.
MAX_LARGE_CPU_IMAGE_COUNT = 30
TASK_NAME = "points"


@dataclass(frozen=True, eq=False)
class PointImage:
    image: ImageInfo
    labels: Labels


def get_training_data_with_points(
    index: Index, split: LabelRatio | None, device: str, reporter: Reporter
) -> TrainingData:
    """`Index.get_training_data`, in which images with points are labelled too. `split` hides only box labels."""
    data = index.get_training_data(split)
    images = {
        entry.image.path: PointImage(entry.image, entry.point_labels)
        for entry in index.entries
        if entry.point_labels is not None and entry.split is not DatasetSplit.TEST
    }
    if not images:
        return data
    boxes = refine_point_boxes(list(images.values()), device, reporter)
    entries = (
        replace(entry, labels=replace_points(images[path].labels, boxes[path])) if path in images else entry
        for entry, path in ((entry, entry.image.path) for entry in index.entries)
    )
    boxed = select_used_classes(replace(index, entries=tuple(entries))).get_training_data(None)
    visible_paths = {image.path for image in (*data.labelled, *data.validation)} | images.keys()
    return replace(
        data,
        classes=boxed.classes,
        labelled=tuple(image for image in boxed.labelled if image.path in visible_paths),
        unlabelled=tuple(image for image in data.unlabelled if image.path not in images),
        validation=tuple(image for image in boxed.validation if image.path in visible_paths),
    )


def refine_point_boxes(images: Sequence[PointImage], device: str, reporter: Reporter) -> dict[Path, Boxes]:
    """A box for each point. Images that the teacher omits get their spacing, scaled as its boxes were on average."""
    teacher, teacher_name, max_image_count = _select_teacher(images, device, reporter)
    boxes = {each.image.path: estimate_point_boxes(each.labels, each.image.size) for each in images}
    log_ratios, matched_count = [], 0
    for index, each in enumerate(images[:max_image_count]):
        assert teacher
        path, (rows, detections) = each.image.path, _detect_at_points(teacher, each)
        refined = estimate_point_boxes(each.labels, each.image.size, detections.boxes)
        refined[rows] = detections.boxes
        if len(rows) and not len(each.labels.objects):
            log_ratios.append(math.log(compute_median_size(refined) / compute_median_size(boxes[path])))
        boxes[path], matched_count = refined, matched_count + len(rows)
        reporter.report_progress(TASK_NAME, (index + 1) / min(max_image_count, len(images)), {})
    reporter.finish_task(TASK_NAME)
    factor = np.float32(math.exp(np.median(log_ratios or [0])))
    for each in images[max_image_count:]:
        if not len(each.labels.objects):
            centres = np.tile(each.labels.points, 2)
            boxes[each.image.path] = clip_boxes(centres + factor * (boxes[each.image.path] - centres), each.image.size)
    point_count = sum(len(each.labels.points) for each in images)
    reporter.report_message(
        f"Of {point_count:,} points, {matched_count:,} have a box from {teacher_name}. "
        "The others have the size of their neighbours."
    )
    return boxes


def _select_teacher(images: Sequence[PointImage], device: str, reporter: Reporter) -> tuple[Backend | None, str, int]:
    """The teacher, its name, and the number of images that it may process."""
    starter, threshold = OnnxBackend(STARTER_DIRECTORY / GRAPH_FILE), ModelCard.read_file(STARTER_DIRECTORY).threshold
    trial_images = images[:STARTER_TRIAL_COUNT]
    match_count = sum(len(_detect_at_points(starter, each)[1].filter_by_score(threshold)) for each in trial_images)
    if match_count >= MIN_STARTER_RECALL * sum(len(each.labels.points) for each in trial_images):
        return starter, "the starter model", len(images)
    try:
        detector = LargeDetector(LargeSettings(), 1).to(choose_device(device)).eval()
    except EncoderUnavailableError as error:
        reporter.report_message(f"{error} Training continues without it.")
        return None, "a detector", 0
    return TorchBackend(detector), "the large network", MAX_LARGE_CPU_IMAGE_COUNT if device == "cpu" else len(images)


def _detect_at_points(teacher: Backend, point_image: PointImage) -> tuple[NDArray[np.intp], Detections]:
    """Sparse objects are smaller than their spacing, so the scale is corrected from the detections at the points."""
    image, labels = point_image.image, point_image.labels
    source, object_size = ImageSource(image.path), compute_median_size(estimate_point_boxes(labels, image.size))
    results = []
    for _ in range(MAX_PASS_COUNT):
        size = TEACHER_SCALE.compute_size_for_objects(image.size, object_size)
        detections = TiledBackend(teacher)(source.get_pixels(size), MIN_SCORE)
        boxes = clip_boxes(rescale_boxes(detections.boxes, size, image.size), image.size)
        rows, detections = match_detections(labels.points, detections.replace_boxes(boxes))
        results.append((rows, detections))
        detected_size = compute_median_size(detections.boxes) if len(rows) > len(labels.points) / 3 else object_size / 2
        if 1 / SIZE_TOLERANCE < detected_size / object_size < SIZE_TOLERANCE:
            break
        object_size = detected_size
    return max(results, key=lambda result: result[1].scores.sum())
