"""The annotated image of a count, with a numbered dot on each object."""

import textwrap

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from densecount.core.boxes import compute_areas, compute_centres, compute_median_size
from densecount.core.drawing import format_class_name, load_default_font
from densecount.inference.regions import Region
from densecount.inference.resize import scale_size
from densecount.inference.result import Count
from densecount.inference.source import ImageSource

OBJECT_PIXELS = 48  # enough for four digits
LONG_SIDE_RANGE = (1400, 7000)
MAX_DECODED_PIXELS = 40_000_000
# Distinguishable with any colour vision deficiency. Rows alternate between two shades, for readability.
ROW_COLOURS = ((255, 255, 255), (150, 220, 255))
CLASS_COLOURS = ((255, 255, 255), (110, 200, 255), (90, 225, 170), (200, 170, 255), (190, 190, 190), (215, 240, 120))
DOUBTFUL_COLOUR = (255, 170, 0)
NEAR_MISS_COLOUR = (255, 40, 140)
BLACK, WHITE = (0, 0, 0), (255, 255, 255)


def sort_in_reading_order(count: Count) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The objects' order, bundle by bundle and row by row, and the row of each position in that order."""
    x, y = compute_centres(count.boxes).T
    rows = np.zeros(len(count), np.intp)
    row, bundle, top = -1, -1, 0.0
    sides = np.sqrt(compute_areas(count.boxes))
    for index in np.lexsort((y, count.bundle_indices)):
        if count.bundle_indices[index] != bundle or y[index] - top > 0.7 * sides[index]:
            row, bundle, top = row + 1, count.bundle_indices[index], y[index]
        rows[index] = row
    order = np.lexsort((x, rows))
    return order, rows[order]


def draw_count(source: ImageSource, count: Count, region: Region | None = None) -> Image.Image:
    canvas, origin, scale = _load_background(source, count)
    draw = ImageDraw.Draw(canvas, "RGBA")
    line_width = max(2, round(max(canvas.size) / 500))
    if region:
        draw.polygon(((region.corners - origin) * scale).flatten().tolist(), outline=WHITE, width=line_width)
    for box in (count.near_misses.boxes - np.tile(origin, 2)) * scale:
        draw.ellipse(box.tolist(), outline=NEAR_MISS_COLOUR, width=max(2, round(min(box[2:] - box[:2]) / 10)))
    for number, (index, row) in enumerate(zip(*sort_in_reading_order(count), strict=True), 1):
        box = (count.boxes[index] - np.tile(origin, 2)) * scale
        (x, y), radius = (box[:2] + box[2:]) / 2, max(min(box[2:] - box[:2]) * 0.36, 6)
        colour = (
            CLASS_COLOURS[count.detections.classes[index] % len(CLASS_COLOURS)]
            if count.classes[1:]
            else ROW_COLOURS[row % 2]
        )
        draw.circle((x, y), radius, (*(DOUBTFUL_COLOUR if count.is_doubtful[index] else colour), 215), BLACK)
        font = load_default_font(round(radius * min(1.25, 3.1 / len(str(number)))))
        draw.text((x, y), str(number), BLACK, font, "mm")
    return _add_header(canvas, count)


def _load_background(source: ImageSource, count: Count) -> tuple[Image.Image, NDArray[np.float64], float]:
    """The image at a scale at which the numbers are legible, cropped to the objects if they cover little of it."""
    start, end = np.zeros(2), np.array(source.size, np.float64)
    scale = 0.0
    if len(count):
        scale = OBJECT_PIXELS / compute_median_size(count.boxes)
        top_left, bottom_right = count.boxes[:, :2].min(0), count.boxes[:, 2:].max(0)
        margin = max(0.35 * (bottom_right - top_left).max(), 5 * OBJECT_PIXELS / scale)
        start, end = np.maximum(start, top_left - margin), np.minimum(end, bottom_right + margin)
    long_side = (end - start).max()
    scale = float(np.clip(scale * long_side, *LONG_SIDE_RANGE) / long_side)
    decoded_size = scale_size(
        source.size, min(scale, 1, (MAX_DECODED_PIXELS / np.prod(source.size, dtype=float)) ** 0.5)
    )
    box = np.minimum(np.concatenate([start, end]) * np.tile(np.divide(decoded_size, source.size), 2), decoded_size * 2)
    width, height = np.maximum((end - start) * scale, 1).round().astype(int).tolist()
    canvas = Image.fromarray(source.get_pixels(decoded_size)).resize(
        (width, height), Image.Resampling.BICUBIC, tuple(box.tolist())
    )
    return canvas, start, scale


def _add_header(canvas: Image.Image, count: Count) -> Image.Image:
    width = max(canvas.width, LONG_SIDE_RANGE[0] // 2)
    font_size = width // 36
    font = load_default_font(font_size)
    legend = [
        (DOUBTFUL_COLOUR, f"{count.doubtful} doubtful, counted", font),
        (NEAR_MISS_COLOUR, f"{len(count.near_misses)} near misses, not counted", font),
    ]
    for index, (name, object_count) in enumerate(count.per_class.items() if count.classes[1:] else ()):
        if object_count:
            text, class_font = format_class_name(name, index, font_size)
            legend.append((CLASS_COLOURS[index % len(CLASS_COLOURS)], f"{object_count} {text}", class_font))
    notes = [f"Bundles, left to right: {' + '.join(map(str, count.bundles))}"] if count.bundles[1:] else []
    notes += ["The frame cuts through the objects."] * count.is_truncated
    notes += [f"Warning: {text}" for text in count.warnings]
    rows = [*legend, *((None, line, font) for note in notes for line in textwrap.wrap(note, 68))]
    height = round(font_size * (0.8 + 1.35 * len(rows)))
    page = Image.new("RGB", (width, height + canvas.height), WHITE)
    page.paste(canvas, (0, height))
    draw = ImageDraw.Draw(page)
    draw.text(
        (font_size, 1.75 * font_size), f"Total: {len(count):,}", BLACK, load_default_font(round(2.5 * font_size)), "lm"
    )
    for row_index, (colour, text, row_font) in enumerate(rows):
        y = font_size * (1.1 + 1.35 * row_index)
        if colour:
            draw.circle((19 * font_size, y), 0.45 * font_size, colour, BLACK)
        draw.text((20 * font_size if colour else font_size, y), text, BLACK, row_font, "lm")
    return page
