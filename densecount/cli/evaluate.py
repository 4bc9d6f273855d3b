"""The `eval` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densecount.cli.console import escape_control_characters, print_notice, print_result, stdout_console
from densecount.cli.options import Channels, Device, Json, MainCluster, Model, Thorough
from densecount.core.overwriting import validate_replaceable
from densecount.errors import UsageError
from densecount.workspace.settings import Workspace

if TYPE_CHECKING:
    from densecount.evaluation.metrics import DatasetMetrics


def evaluate_model(
    context: typer.Context,
    labelled_path: Annotated[
        Path | None,
        typer.Argument(
            metavar="LABELLED", help="Labelled photos to score on.", show_default="the workspace's test photos"
        ),
    ] = None,
    counts: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Score the photos of LABELLED against rows of image,count.")
    ] = None,
    model: Model = None,
    as_json: Json = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Save charts and the worst photos.")] = None,
    main_cluster: MainCluster = False,
    thorough: Thorough = False,
    reference: Annotated[
        bool, typer.Option("--reference", help="Compute the same metrics with pycocotools itself, which is slower.")
    ] = False,
    cross_validate: Annotated[
        bool, typer.Option("--cross-validate", help="With no test photos: train without each fold, and score on it.")
    ] = False,
    folds: Annotated[int, typer.Option(metavar="N", min=2, help="For --cross-validate.")] = 5,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Training time of each fold.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Training steps of each fold.")] = None,
    channels: Channels = None,
    device: Device = "auto",
) -> None:
    """Score a model on labelled photos that it has not trained on."""
    workspace = Workspace(context.obj)
    if cross_validate:
        if labelled_path or counts or model or report or main_cluster or thorough or reference:
            raise UsageError("--cross-validate trains its own models; give it only --folds, --minutes or --steps")
        return _run_cross_validation(workspace, folds, minutes, steps, device, as_json)
    if minutes is not None or steps is not None:
        raise UsageError("--minutes and --steps require --cross-validate; add it, or omit them")
    if counts and (report or not labelled_path):
        raise UsageError("--counts needs a directory of photos, and cannot make a --report: eval DIR --counts FILE.csv")
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report {report} must end in .html or .htm")
    if report:
        validate_replaceable(report)

    from densecount.cli.progress import TerminalReporter, track_progress
    from densecount.workflows.evaluation import plan_evaluation

    job = plan_evaluation(
        workspace,
        labelled_path,
        counts_path=counts,
        model=model,
        device=device,
        main_cluster=main_cluster,
        thorough=thorough,
        reporter=TerminalReporter(),
    )
    for line in job.get_notes():
        print_notice(line)
    predictions = list(track_progress(job.predict_images(), len(job.dataset.images)))
    evaluation = job.score_predictions(predictions, reference=reference)
    if as_json:
        typer.echo(json.dumps(evaluation.to_json()))
    else:
        _print_tables(evaluation.scores, evaluation.is_trained_on)
        for line in evaluation.describe_guess():
            print_result(line)
    for warning in evaluation.warnings:
        print_notice(f"Warning: {warning}")
    if not labelled_path:
        job.record_metrics(evaluation, workspace)
    if report:
        job.write_report(evaluation, predictions, report)
        print_notice(f"Saved the report as {report}.")
    return print_notice("Next: densecount count PHOTO")


def _run_cross_validation(
    workspace: Workspace, fold_count: int, minutes: float | None, steps: int | None, device: str, as_json: bool
) -> None:
    from densecount.cli.progress import TerminalReporter
    from densecount.workflows.cross_validation import run_cross_validation
    from densecount.workflows.training import Budget

    with TerminalReporter() as reporter:
        result = run_cross_validation(workspace, fold_count, Budget(minutes, steps), device, reporter)
    for warning in result.warnings:
        print_notice(f"Warning: {warning}")
    if result.is_sample:
        print_notice("These metrics are for the bundled sample, which is rendered.")
    if as_json:
        return typer.echo(json.dumps(result.to_json()))
    _print_tables(result.scores, result.is_trained_on)
    spread = ", ".join(f"{name} {value:.1f}" for name, value in result.standard_deviations.items() if value is not None)
    return print_result(f"Standard deviation over {len(result.folds)} folds: {spread}.")


def _print_tables(scores: "DatasetMetrics", is_trained_on: bool) -> None:
    """Two tables, so that each fits 80 columns."""
    from rich import box
    from rich.table import Column, Table

    from densecount.evaluation.metrics import BOX_METRIC_NAMES, COUNT_METRIC_NAMES, METRIC_HEADINGS
    from densecount.workflows.evaluation import TRAINED_ON_FLAG

    if is_trained_on:
        print_result(TRAINED_ON_FLAG)
    box_tables = [] if scores.AP is None else [("Boxes", BOX_METRIC_NAMES)]
    for title, columns in (*box_tables, ("Counts", COUNT_METRIC_NAMES)):
        headings = (Column(METRIC_HEADINGS.get(name, name), justify="right", no_wrap=True) for name in columns)
        table = Table(Column(title, overflow="fold"), *headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name, metrics in scores.get_table_rows():
            table.add_row(escape_control_characters(name), *map(metrics.format_metric, columns))
        stdout_console.print(table, soft_wrap=False)
        print_result("")
    print_result("MAE, RMSE and bias (counted minus true) are in objects per photo.")
