"""The `suggest`, `export`, `train-starter` and `train-example-head` commands."""

from pathlib import Path
from typing import Annotated

import typer

from densecount.cli.console import print_notice, print_result
from densecount.cli.options import Device, LabelFormatOption, Model, Overrides
from densecount.workspace.settings import Workspace


def suggest_next_images(
    context: typer.Context,
    image_count: Annotated[int, typer.Option("-n", metavar="N", min=1, help="How many photos.")] = 5,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="A new directory for the drafts.", show_default="to-label-N"),
    ] = None,
    label_format: LabelFormatOption = "coco",
    model: Model = None,
    device: Device = "auto",
) -> None:
    """Name the unlabelled photos most worth labelling next, and write the model's boxes as a draft."""
    from itertools import count

    from densecount.cli.progress import TerminalReporter
    from densecount.workflows.suggestions import suggest_images

    workspace = Workspace(context.obj)
    default_directories = (workspace.root / f"to-label-{number}" for number in count(1))
    output_directory = output_directory or next(path for path in default_directories if not path.exists())
    with TerminalReporter() as reporter:
        suggestions = suggest_images(
            workspace,
            image_count,
            output_directory,
            label_format=label_format,
            model=model,
            device=device,
            reporter=reporter,
        )
    for suggestion in suggestions:
        print_result(
            f"{suggestion.image_path}: {len(suggestion.count)} draft boxes, {suggestion.uncertain_count} uncertain"
        )
    print_notice(
        f"Next: correct the drafts in {output_directory} with a labelling tool, then `densecount import` them."
    )


def export_onnx(
    context: typer.Context,
    output_path: Annotated[Path, typer.Argument(metavar="FILE", help="The new ONNX file.")] = Path("densecount.onnx"),
    model: Model = None,
) -> None:
    """Write a model as one ONNX file, for use without densecount."""
    from densecount.workflows.export import export_model

    print_result(f"Exported {export_model(Workspace(context.obj), output_path, model)} as {output_path}.")


def train_starter(
    output_directory: Annotated[Path, typer.Argument(metavar="MODEL", help="A new directory for the model.")],
    scenes: Annotated[int, typer.Option(metavar="N", min=2, help="How many scenes to render.")] = 2000,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Overrides the recipe's step count.")] = None,
    overrides: Overrides = None,
    device: Device = "auto",
) -> None:
    """Train the starter model again, from ImageNet weights and rendered scenes."""
    from densecount.cli.progress import TerminalReporter
    from densecount.workflows.starter import train_starter

    with TerminalReporter() as reporter:
        card = train_starter(output_directory, scenes, steps, overrides or (), device, reporter)
    print_result(f"Saved {output_directory}, with a count threshold of {card.threshold:g}.")


def train_example_head(
    output_path: Annotated[Path, typer.Argument(metavar="FILE", help="A new safetensors file for the weights.")],
    scenes: Annotated[int, typer.Option(metavar="N", min=2, help="How many scenes to render.")] = 800,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="How many training steps.")] = 1200,
    device: Device = "auto",
) -> None:
    """Train the head that counts by example again, on rendered scenes."""
    from densecount.cli.progress import TerminalReporter
    from densecount.workflows.example_head import train_example_head

    with TerminalReporter() as reporter:
        train_example_head(output_path, scenes, steps, device, reporter)
    print_result(f"Saved {output_path}.")
