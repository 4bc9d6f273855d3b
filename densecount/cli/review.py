"""The `review` command."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from densecount.cli.console import print_notice
from densecount.cli.options import Channels, Device, Model
from densecount.workspace.settings import Workspace


def review_photos(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="Photos, directories or patterns.",
            show_default="the workspace's photos",
            readable=False,
        ),
    ] = None,
    model: Model = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The local port.", show_default="a free one")
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    channels: Channels = None,
    device: Device = "auto",
) -> None:
    """Correct counts on a local page, and confirm them as labels."""
    import threading
    import webbrowser

    from densecount.cli.progress import TerminalReporter
    from densecount.review.server import ReviewServer
    from densecount.review.session import ReviewSession

    session = ReviewSession(Workspace(context.obj), paths or [], model, device, TerminalReporter())
    server = ReviewServer(session, port)
    with suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        print_notice(
            f"Photos: {len(session.photos)}, marked by {session.detectors.get_current().description}. "
            f"Each edit is saved in {session.workspace.state_directory}. Press Ctrl+C to stop."
        )
        if not no_browser:  # in a thread, because opening some browsers blocks until they exit
            threading.Thread(target=webbrowser.open, args=[server.launch_url], daemon=True).start()
        server.serve_requests()
