"""The rows of `count --objects-csv`: one for each counted object."""

import numpy as np

from densecount.inference.result import Count


def build_object_header(mm_per_pixel: float | None) -> list[str]:
    columns = ["image", "number", "class", "score", "x", "y", "width", "height", "size"]
    return [*columns, "size_mm"] if mm_per_pixel else columns


def build_object_rows(image_name: str, count: Count, mm_per_pixel: float | None) -> list[list[object]]:
    """Objects are numbered as in the annotated image. `x` and `y` are the top-left corner."""
    from densecount.inference.overlay import sort_in_reading_order

    boxes, labels, scores = count.boxes, count.labels, count.scores.astype(np.float64).round(5).tolist()
    lengths = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], count.sizes]).astype(np.float64).round(2)
    if mm_per_pixel:
        lengths = np.column_stack([lengths, count.compute_sizes_mm(mm_per_pixel)])
    return [
        [image_name, number, labels[index], scores[index], *lengths[index].tolist()]
        for number, index in enumerate(sort_in_reading_order(count)[0], 1)
    ]
