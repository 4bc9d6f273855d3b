"""Find and count densely packed objects in photos: `densecount.load().count("photo.jpg")`."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from densecount.workflows.models import Model
    from densecount.workflows.review import Review as Review

__version__ = "0.1.0"


def load(model: str | PathLike[str] | None = None, device: str = "auto") -> "Model":
    """Load the directory `model`, or else the working directory's current model, or else the starter model."""
    from densecount.core.installation import explain_missing_dependency
    from densecount.workflows.models import Model, load_predictor
    from densecount.workspace.settings import Workspace

    with explain_missing_dependency():
        return Model(load_predictor(Workspace(Path()), None if model is None else Path(model), device))


def __getattr__(name: str) -> "type[Review]":
    """Import `Review` on first use, so that importing the package stays fast."""
    if name != "Review":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from densecount.workflows.review import Review

    return Review
