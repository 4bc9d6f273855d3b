"""The `count` command."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

import typer

from densecount.cli.console import print_notice, print_result
from densecount.cli.options import Channels, Device, Json, LabelFormatOption, MainCluster, Model, Thorough
from densecount.errors import DensecountError
from densecount.workspace.settings import Workspace

if TYPE_CHECKING:
    from densecount.inference.result import Count
    from densecount.workflows.count_results import CountResult

ROW_FORMAT = "{:>7}  {:>11}  {:>8}  {}"  # the name comes last, so that rows stay aligned while they stream
EXIT_UNEXPECTED_COUNT = 3
BOX_METAVAR = "X1,Y1,X2,Y2"


def count_objects(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH", help="Photos, directories or patterns.", readable=False)
    ],
    model: Model = None,
    examples: Annotated[
        list[str] | None,
        typer.Option(
            "--example", metavar=BOX_METAVAR, help="Count objects like this one, in pixels. Give about three."
        ),
    ] = None,
    counter_examples: Annotated[
        list[str] | None,
        typer.Option("--counter-example", metavar=BOX_METAVAR, help="Do not count objects like this one."),
    ] = None,
    examples_in: Annotated[
        Path | None,
        typer.Option(metavar="PHOTO", help="The photo of the examples.", show_default="the first", readable=False),
    ] = None,
    as_json: Json = False,
    annotate: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each photo with numbered dots.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the counts as a spreadsheet.")] = None,
    objects_csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save each object's position and size as a spreadsheet.")
    ] = None,
    mm_per_pixel: Annotated[
        float | None, typer.Option(metavar="F", help="The photos' scale, to report sizes in millimetres.")
    ] = None,
    min_size: Annotated[float, typer.Option(metavar="PIXELS", help="Do not count smaller objects.")] = 0,
    save_labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the boxes in a new directory, to correct and import.")
    ] = None,
    label_format: LabelFormatOption = "coco",
    expect: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Exit with 3 if any photo's count is not this.")
    ] = None,
    region: Annotated[
        str | None, typer.Option(metavar="X,Y,...", help="Count inside x1,y1,x2,y2 or a polygon, in pixels.")
    ] = None,
    main_cluster: MainCluster = False,
    thorough: Thorough = False,
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score that counts, 0 to 1.", show_default="the model's own")
    ] = None,
    channels: Channels = None,
    device: Device = "auto",
) -> None:
    """Count the objects in photos."""
    from densecount.cli.progress import TerminalReporter, track_progress
    from densecount.inference.regions import Region
    from densecount.workflows.count_results import CountFailure
    from densecount.workflows.counting import CountOptions, ExampleOptions, plan_count
    from densecount.workflows.models import describe_model
    from densecount.workflows.outputs import CountOutputs

    options = CountOptions(
        threshold, None if region is None else Region.parse_coordinates(region), main_cluster, thorough, min_size
    )
    outputs = CountOutputs(annotate, csv, save_labels, label_format, objects_csv, mm_per_pixel)
    job = plan_count(
        Workspace(context.obj),
        paths,
        model=model,
        examples=ExampleOptions(examples or (), counter_examples or (), examples_in),
        options=options,
        outputs=outputs,
        device=device,
        reporter=TerminalReporter(),
    )
    print_notice(describe_model(job.model.predictor, job.model.resolve_threshold(threshold)))
    is_table = not as_json and len(job.inputs) > 1
    if is_table:
        print_result(ROW_FORMAT.format("count", "range", "doubtful", "photo"))
    total, failures = _CountTotals(), []
    for result in track_progress(job, len(job.inputs)):
        if as_json:
            record = result.to_json() if isinstance(result, CountFailure) else result.to_json(mm_per_pixel)
            print(json.dumps(record), flush=True)
        if isinstance(result, CountFailure):
            failures.append(f"{result.image_path}: {result.error}")
            if is_table:
                print_result(ROW_FORMAT.format("error", "", "", failures[-1]))
            continue
        total.add_count(result.count)
        if not as_json:
            _print_result(result, is_table, mm_per_pixel)
        if expect not in (None, len(result.count)):
            total.unexpected_count += 1
            print_notice(f"{result.image_path}: expected {expect}, counted {len(result.count)}")
    if is_table:
        print_result(total.format_row())
    if job.saved_paths:
        print_notice(f"Saved in {', '.join(map(str, job.saved_paths))}.")
    if failures:
        summary = f"{len(failures)} of {len(job.inputs)} inputs could not be counted; see their error rows"
        raise DensecountError(summary if len(job.inputs) > 1 else failures[0])
    if total.unexpected_count:
        raise typer.Exit(EXIT_UNEXPECTED_COUNT)


class _CountTotals:
    def __init__(self) -> None:
        self.image_count = self.doubtful_count = self.unexpected_count = 0
        self.range = 0, 0
        self.per_class: Counter[str] = Counter()

    def add_count(self, count: "Count") -> None:
        self.image_count += 1
        self.doubtful_count += count.doubtful
        self.range = self.range[0] + count.range[0], self.range[1] + count.range[1]
        self.per_class.update(count.per_class)

    def format_row(self) -> str:
        name = f"total of {_format_quantity(self.image_count, 'photo')}"
        return ROW_FORMAT.format(
            self.per_class.total(),
            _format_range(self.range),
            self.doubtful_count,
            name + _format_class_counts(self.per_class),
        )


def _print_result(result: "CountResult", is_table: bool, mm_per_pixel: float | None) -> None:
    count = result.count
    class_counts, count_range = _format_class_counts(count.per_class), _format_range(count.range)
    if is_table:
        print_result(ROW_FORMAT.format(len(count), count_range, count.doubtful, f"{result.image_path}{class_counts}"))
    else:
        objects = _format_quantity(len(count), "object")
        print_result(f"{result.image_path}: {objects}{class_counts}, {count.doubtful} doubtful, range {count_range}")
    notes = [f"bundles, left to right: {' + '.join(map(str, count.bundles))}"] if count.bundles[1:] else []
    if mm_per_pixel and (sizes := count.compute_sizes_mm(mm_per_pixel)):
        notes.append(f"median size {median(sizes):.4g} mm, from {min(sizes):.4g} to {max(sizes):.4g}")
    if count.is_truncated:
        notes.append("the frame cuts through the objects: more may lie outside the photo")
    if count.rejection:
        notes.append(
            f"rejected {_format_quantity(len(count.rejection.detections), 'detection')}: {count.rejection.reason}"
        )
    for note in (*notes, *(f"warning: {warning}" for warning in count.warnings)):
        print_result(ROW_FORMAT.format("", "", "", f"  {note}") if is_table else f"  {note}")


def _format_range(count_range: tuple[int, int]) -> str:
    return "{}-{}".format(*count_range)


def _format_quantity(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _format_class_counts(counts: Mapping[str, int]) -> str:
    """The non-zero counts, or an empty string for a single-class model."""
    text = ", ".join(f"{name}: {count}" for name, count in counts.items() if count)
    return f" ({text})" if text and len(counts) > 1 else ""
