"""The `import`, `info` and `split` commands."""

import json
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densecount.cli.console import print_notice, print_result
from densecount.cli.options import Channels, Json
from densecount.errors import ImageError
from densecount.workspace.label_ratio import parse_ratio
from densecount.workspace.settings import Workspace

_MAX_PROBLEMS = 20

if TYPE_CHECKING:
    from densecount.datasets.summary import DatasetSummary, Distribution
    from densecount.workflows.datasets import ImportResult


def import_dataset(
    context: typer.Context,
    labelled: Annotated[
        Path | None,
        typer.Argument(
            metavar="LABELLED",
            help="A directory or zip of photos with their labels, or a label file: COCO, Pascal VOC, YOLO, LabelMe, "
            "CVAT, Label Studio, ImageJ or CSV.",
        ),
    ] = None,
    unlabelled: Annotated[
        Path | None, typer.Option("--unlabelled", "--unlabeled", metavar="DIR", help="Photos with no labels.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Labelled photos to score on, never train on.")
    ] = None,
    empty_is_negative: Annotated[
        bool, typer.Option("--empty-is-negative", help="A listed photo with no boxes holds no objects.")
    ] = False,
    no_hold_out: Annotated[
        bool, typer.Option("--no-hold-out", help="Set no test photos aside, even with 30 or more labelled ones.")
    ] = False,
    confirmed: Annotated[
        bool, typer.Option("--confirmed", help="You have checked these labels, even those that densecount predicted.")
    ] = False,
    channels: Channels = None,
) -> None:
    """Add photos and their labels to the workspace. Your files are only read."""
    from densecount.cli.progress import TerminalReporter
    from densecount.workflows import datasets

    with TerminalReporter() as reporter:
        imported = datasets.import_images(
            Workspace(context.obj),
            labelled,
            unlabelled=unlabelled,
            test=test,
            empty_is_negative=empty_is_negative,
            hold_out=not no_hold_out,
            confirmed=confirmed,
            reporter=reporter,
        )
    if channels:
        Workspace(context.obj).update_settings(channels=channels)
    for path, name in imported.findings.label_files.items():
        print_notice(f"Read {name} labels from {path}")
    if unlabelled:
        print_notice(f"Read unlabelled photos from {unlabelled}")
    print_import_report(imported, empty_is_negative)
    if imported.findings.failures:
        raise typer.Exit(1)


def print_import_report(imported: "ImportResult", empty_is_negative: bool) -> None:
    findings = imported.findings
    for line in findings.notices:
        print_notice(line)
    interpretation = "holding no objects" if empty_is_negative else "unlabelled (see --empty-is-negative)"
    print_result(f"New photos: {imported.added_count}")
    for description, count in {
        "Photos in no label file, taken as unlabelled": findings.unlisted_image_count,
        "Photos with an empty label file, taken as holding no objects": findings.empty_sidecar_count,
        f"Photos listed with no boxes, taken as {interpretation}": findings.boxless_image_count,
        "Photos that were never annotated, taken as unlabelled": findings.unannotated_image_count,
        "Test and validation photos listed with no boxes, taken as holding no objects": findings.negative_image_count,
        "Photos recognised after their files changed": findings.changed_image_count,
        "Photos deleted or replaced, whose labels and split are kept in case they return": findings.removed_image_count,
        "Photos that returned, with their labels and split": findings.restored_image_count,
        "Photos whose labels were replaced": findings.relabelled_image_count,
        "Photos whose boxes were all removed": findings.cleared_image_count,
        "Photos with uncorrected predictions, taken as unlabelled (see --confirmed)": findings.predicted_image_count,
        "Photos that keep their labels in place of uncorrected predictions": findings.discarded_prediction_count,
        "Photos that keep their confirmed labels (--confirmed imports new ones)": findings.kept_confirmed_count,
        "Photos labelled at another size, whose boxes were scaled": findings.rescaled_image_count,
        "Photos labelled before their EXIF rotation, whose boxes were rotated": findings.rotated_image_count,
        "Photos whose boxes contradict the size in their label file, which was ignored": findings.wrong_size_count,
        "Photos that could not be used as given": len(findings.failures),
        "Boxes clipped to their photo": findings.clipped_box_count,
        "Empty boxes and lines dropped": findings.empty_box_count,
        "Repeated boxes dropped": findings.duplicate_box_count,
        "Points dropped: repeated, outside their photo, or inside a box of their class": findings.dropped_point_count,
        "Points inside a box of another class, dropped as its keypoints": findings.keypoint_count,
        "Points among boxes, replaced by ignored regions of the median box size": findings.ignored_point_count,
    }.items():
        if count:
            print_result(f"{description}: {count}")
    _print_summary(imported.info, max_problems=len(imported.info.problems))


def print_dataset_info(
    context: typer.Context,
    as_json: Json = False,
    preview: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the labels on copies of the photos, in this directory.")
    ] = None,
) -> None:
    """Describe the workspace's dataset, as training will see it."""
    from densecount.workflows import datasets

    workspace, failures = Workspace(context.obj), list[ImageError]()
    if preview:
        from densecount.cli.progress import TerminalReporter

        with TerminalReporter() as reporter:
            preview_count, failures = datasets.write_previews(workspace, preview, reporter)
        for failure in failures:
            print_notice(f"Not drawn: {failure}")
        print_notice(f"Previews in {preview}: {preview_count}")
    summary = datasets.get_summary(workspace)
    if as_json:
        print_result(json.dumps(asdict(summary)))
    else:
        _print_summary(summary)
    if failures:
        raise typer.Exit(1)


def split_dataset(
    context: typer.Context,
    ratio: Annotated[str, typer.Option(metavar="R", help="The fraction that keeps its labels: 0.1 is 10%.")],
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed picks other photos.")] = 0,
) -> None:
    """Keep the labels of a fraction of the training photos, and hide the rest from training."""
    from densecount.workflows import datasets

    _print_summary(datasets.set_label_ratio(Workspace(context.obj), parse_ratio(ratio), seed))


def _print_summary(info: "DatasetSummary", max_problems: int = _MAX_PROBLEMS) -> None:
    if info.sample:
        print_notice(
            "This is the bundled sample of rendered photos. `densecount import LABELLED` replaces it with yours."
        )
    print_result(f"Labelled:    {info.labelled}" + (f" ({info.negatives} with no objects)" if info.negatives else ""))
    if info.with_points:
        print_result(f"With points: {info.with_points} of those, whose boxes training estimates")
    print_result(f"Unlabelled:  {info.unlabelled}")
    print_result(f"Validation:  {info.validation}")
    print_result(f"Test:        {info.test}" + (" (held out at import)" if info.held_out else ""))
    print_result(f"Objects:     {info.objects} in the labelled photos")
    if info.objects_per_photo:
        print_result(f"Per photo:   {_format_distribution(info.objects_per_photo, 'g')}")
    if info.object_size:
        print_result(f"Object size: {_format_distribution(info.object_size, '.0f')} (pixels across)")
    print_result(
        f"Photo size:  {' to '.join(f'{width} x {height}' for width, height in dict.fromkeys(info.photo_sizes))}"
    )
    print_result(f"Classes:     {', '.join(f'{name} ({count})' for name, count in info.per_class.items())}")
    if info.split:
        print_result(
            f"Split:       ratio {info.split.ratio:g}, seed {info.split.seed}; photos with hidden labels: {info.hidden}"
        )
    print_result(f"Problems:    {len(info.problems) or 'none'}")
    for problem in info.problems[:max_problems]:
        print_notice(f"Problem: {problem}")
    if len(info.problems) > max_problems:
        print_notice("`densecount info --json` lists the other problems.")
    has_boxes = info.labelled > info.with_points
    if has_boxes and not info.test:
        print_notice(
            "There are no test photos. `densecount eval --cross-validate` scores without them, and "
            "`densecount import --test DIR` adds some."
        )
    print_notice(f"Next: densecount {'train-ssl' if info.unlabelled else 'pretrain' if info.labelled else 'eval'}")


def _format_distribution(distribution: "Distribution", number_format: str) -> str:
    minimum, median, maximum = (format(value, number_format) for value in astuple(distribution))
    return f"{minimum} to {maximum}, median {median}"
