"""The `densecount` command: its subcommands, and how errors reach the user."""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from densecount import __version__
from densecount.cli import convert, count, datasets, download, evaluate, models, papers, review, train
from densecount.cli.console import print_notice
from densecount.core.channel_selection import ChannelWarning, set_channels_option, set_default_channels
from densecount.core.installation import explain_missing_dependency
from densecount.errors import DensecountError
from densecount.workspace.settings import Workspace

GC_THRESHOLD = 50_000  # net allocations between collections

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"densecount {__version__}")
        raise typer.Exit


@app.callback()
def select_workspace(
    context: typer.Context,
    directory: Annotated[Path, typer.Option("-C", metavar="DIR", help="The workspace directory.")] = Path(),
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Find and count densely packed objects in photos, learning from a few labelled photos and many unlabelled."""
    context.obj = directory
    set_channels_option(None)
    set_default_channels(None)
    with suppress(DensecountError):  # a command that needs the settings reports this itself
        set_default_channels(Workspace(directory).settings.channels)


app.command("download")(download.download_dataset)
app.command("import")(datasets.import_dataset)
app.command("info")(datasets.print_dataset_info)
app.command("convert")(convert.convert_dataset)
app.command("split")(datasets.split_dataset)
app.command("pretrain")(train.pretrain)
app.command("train-ssl")(train.train_ssl)
app.command("runs")(train.print_runs)
app.command("eval")(evaluate.evaluate_model)
app.command("count")(count.count_objects)
app.command("review")(review.review_photos)
app.command("suggest")(models.suggest_next_images)
app.command("export")(models.export_onnx)
app.command("recipes")(papers.print_recipes)
app.command("compare")(papers.compare_methods)
app.command("train-starter")(models.train_starter)
app.command("train-example-head")(models.train_example_head)


@contextmanager
def _print_channel_warnings() -> Iterator[None]:
    """Print each distinct `ChannelWarning` once, as a plain line."""
    print_once, show_other_warning = cache(print_notice), warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *arguments: Any, **keywords: Any) -> None:
        if category is ChannelWarning:
            print_once(str(message))
        else:
            show_other_warning(message, category, *arguments, **keywords)

    with warnings.catch_warnings(action="always", category=ChannelWarning):
        warnings.showwarning = show_warning
        yield


def _skip_final_collection() -> None:
    if "torch" not in sys.modules:  # its extension modules report uncollected objects as leaks
        gc.freeze()


def main() -> None:
    # Collections during the imports, and the last one at exit, would take a sixth of the time to count one photo.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with explain_missing_dependency(), _print_channel_warnings():
            app(prog_name="densecount")
    except DensecountError as error:
        print_notice(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:  # a full disk, or a path that cannot be written
        location = f" at {error.filename}" if error.filename else ""
        print_notice(f"Error: {error.strerror or error}{location}; check the path and the free space")
        sys.exit(1)
