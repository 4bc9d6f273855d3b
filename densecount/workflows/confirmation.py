"""Turning a corrected count into labels, and adding photos that were never imported to the annotation store."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densecount.core.boxes import Boxes, Size
from densecount.core.dataset import Labels
from densecount.core.overlaps import match_boxes
from densecount.core.splits import DatasetSplit
from densecount.datasets.importing.batch import ImportBatch
from densecount.datasets.importing.findings import ImportReport
from densecount.datasets.importing.merging import merge_batches
from densecount.inference.regions import Region
from densecount.inference.result import Count
from densecount.workflows.review_transfer import SAME_OBJECT_IOU, create_point_boxes
from densecount.workspace.copies import group_copies
from densecount.workspace.holding_out import assign_splits
from densecount.workspace.index import Entry, Index
from densecount.workspace.index_file import load_index, save_index
from densecount.workspace.settings import Workspace

GRID_CELL_COUNT = 40  # along each side of a region, when rectangles approximate its complement


def add_unlabelled_images(workspace: Workspace, entries: Sequence[Entry]) -> list[str]:
    """Merge results of `inspect_image` as `import --unlabelled` does, and return notices. No stored split changes."""
    with workspace.acquire_lock():
        existing = load_index(workspace.index_file) if workspace.index_file.exists() else Index()
        previous, findings = Index() if existing.is_sample else existing, ImportReport()
        directories = list({entry.image.path.parent for entry in entries})
        index = merge_batches(previous, [ImportBatch(entries=tuple(entries))], findings, directories)
        index = group_copies(index, {record.group for record in previous.records})
        index = assign_splits(index, previous, test_digests=set(), hold_out=True, can_select_hold_out=False)
        index = _exclude_copies_from_training(index, previous)
        if existing.is_sample:
            workspace.update_settings(split=None, model=None)
        save_index(index, workspace.index_file)
    notices = {
        "Your photos replace the bundled sample, and its split and current model are cleared.": existing.is_sample,
        f"Photos that were deleted or replaced, and are no longer used: {findings.removed_image_count}.": (
            findings.removed_image_count
        ),
    }
    return [notice for notice, is_applicable in notices.items() if is_applicable]


def _exclude_copies_from_training(index: Index, previous: Index) -> Index:
    """A new copy of a test or validation image joins its split."""
    stored_ids = {record.id for record in previous.records}
    splits = {record.group: record.split for record in sorted(index.records, key=lambda record: record.split)}
    return index.replace_records(
        [
            record
            if record.id in stored_ids or splits[record.group] is DatasetSplit.TRAIN
            else replace(record, split=splits[record.group])
            for record in index.records
        ]
    )


def build_labels(
    count: Count,
    region: Region | None,
    stored: Labels | None,
    stored_class_names: Sequence[str],
    confirmed_regions: Sequence[Region],
) -> tuple[Labels, tuple[str, ...]]:
    """The labels for the `count` of `region`, and their class names. What a review cannot edit stays as in `stored`.

    `confirmed_regions` are the only areas that `stored` covers, or empty if it covers the whole image. The area outside
    them and `region` is ignored, so that training does not take it for background.
    """
    is_complete = region is None or (stored is not None and not confirmed_regions)
    stored = Labels.from_arrays([]) if stored is None else stored
    class_names = tuple(dict.fromkeys([*stored_class_names, *count.labels]))
    classes = np.array([class_names.index(name) for name in count.labels], np.int64)

    def mark_outside(boxes: Boxes) -> np.ndarray:
        return ~region.contains_centres(boxes) if region else np.zeros(len(boxes), bool)

    kept = stored[stored.crowd | mark_outside(stored.boxes)]
    difficult = np.zeros(len(count), bool)
    rows, stored_rows = match_boxes(count.boxes, stored.objects.boxes, SAME_OBJECT_IOU)
    difficult[rows] = stored.objects.difficult[stored_rows]

    # A point stays a point until the user adjusts its square.
    point_boxes = create_point_boxes(stored, count.size)
    point_rows, stored_point_rows = match_boxes(count.boxes, point_boxes, 0.999)
    is_box, is_point_kept = ~np.isin(np.arange(len(count)), point_rows), mark_outside(point_boxes)
    point_classes = stored.point_classes.copy()
    is_point_kept[stored_point_rows], point_classes[stored_point_rows] = True, classes[point_rows]

    ignored = [stored.ignored[~mark_generated_regions(stored, confirmed_regions, count.size)]]
    if region and not is_complete:
        ignored.append(compute_uncovered_boxes([*confirmed_regions, region], count.size))
    labels = Labels.from_arrays(
        np.vstack([count.boxes[is_box], kept.boxes]),
        np.concatenate([classes[is_box], kept.classes]),
        np.concatenate([np.zeros(is_box.sum(), bool), kept.crowd]),
        np.concatenate([difficult[is_box], kept.difficult]),
        points=stored.points[is_point_kept],
        point_classes=point_classes[is_point_kept],
        ignored=np.vstack(ignored),
    )
    return labels, class_names


def mark_generated_regions(labels: Labels, confirmed_regions: Sequence[Region], image_size: Size) -> np.ndarray:
    """A mask of the ignored regions that `build_labels` added around `confirmed_regions`."""
    is_generated = np.zeros(len(labels.ignored), bool)
    if confirmed_regions:
        is_generated[match_boxes(labels.ignored, compute_uncovered_boxes(confirmed_regions, image_size), 0.99)[0]] = (
            True
        )
    return is_generated


def compute_uncovered_boxes(regions: Sequence[Region], image_size: Size) -> Boxes:
    """Rectangles that cover the image outside `regions`. They overlap, because a thin one would contain no anchor."""
    lines = [np.linspace(each.corners.min(0), each.corners.max(0), GRID_CELL_COUNT + 1) for each in regions]
    vertices = np.vstack([(0, 0), image_size, *lines, *(each.corners for each in regions)]).clip(0, image_size)
    xs, ys = (np.unique(values) for values in vertices.astype(np.float32).T)
    # With every vertex on a grid line, an edge that crosses a cell leaves one of its corners outside.
    is_uncovered = np.zeros((len(ys) - 1, len(xs) - 1), bool)
    for x_fraction, y_fraction in (0.01, 0.01), (0.01, 0.99), (0.99, 0.01), (0.99, 0.99):
        x, y = np.meshgrid(xs[:-1] + x_fraction * np.diff(xs), ys[:-1] + y_fraction * np.diff(ys))
        points = np.column_stack([x.ravel(), y.ravel()] * 2)
        is_uncovered |= ~np.any([region.contains_centres(points) for region in regions], axis=0).reshape(x.shape)
    boxes = set()
    for row, cells in enumerate(is_uncovered):
        for start, end in np.flatnonzero(np.diff(cells, prepend=False, append=False)).reshape(-1, 2):
            blocked_rows = np.flatnonzero(~is_uncovered[:, start:end].all(1))
            top = blocked_rows[blocked_rows < row].max(initial=-1) + 1
            bottom = blocked_rows[blocked_rows > row].min(initial=len(is_uncovered))
            boxes.add((xs[start], ys[top], xs[end], ys[bottom]))
    return np.array(sorted(boxes), np.float32).reshape(-1, 4)
