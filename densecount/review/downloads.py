"""The files that the page downloads."""

from densecount.core.spreadsheets import encode_csv
from densecount.inference.overlay import draw_count
from densecount.inference.source import ImageSource
from densecount.review.images import encode_jpeg
from densecount.review.listing import Summary
from densecount.review.open_photo import OpenPhoto
from densecount.workflows.object_rows import build_object_header, build_object_rows


def build_counts_csv(summaries: list[tuple[str, Summary]]) -> bytes:
    """The columns of `count --csv` up to `error`, then the state. `summaries` pairs each with its photo's name."""
    class_names = list(dict.fromkeys(name for _, summary in summaries for name in summary.per_class))
    header = ["photo", "count", *(f"{name} count" for name in class_names), "doubtful", "warnings", "error", "state"]
    rows: list[list[object]] = []
    for photo_name, summary in summaries:
        class_counts = [summary.per_class.get(name, 0) for name in class_names]
        numbers = [sum(class_counts), *class_counts, summary.doubtful_count]
        cells = [""] * len(numbers) if summary.error else numbers
        rows.append([photo_name, *cells, "; ".join(summary.warnings), summary.error, summary.state])
    return encode_csv([header, *rows])


def build_objects_csv(opened: OpenPhoto) -> bytes:
    rows = build_object_rows(opened.photo.name, opened.count, opened.mm_per_pixel)
    return encode_csv([build_object_header(opened.mm_per_pixel), *rows])


def render_picture(opened: OpenPhoto) -> bytes:
    return encode_jpeg(draw_count(ImageSource(opened.photo.path), opened.count, opened.region))
