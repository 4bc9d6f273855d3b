"""Photos and workspaces for the review tests."""

from pathlib import Path

from densecount.workspace.index_file import load_index
from densecount.workspace.settings import Workspace
from tests.coco_samples import write_image
from tests.fixed_model import save_model


def write_photos(*names, class_names=("bar",)):
    """Photos in `photos/`, and a model in `model/` that counts three boxes along their top edge."""
    for name in names:
        write_image(Path("photos", name))
    save_model(Path("model"), class_names)


def load_store():
    return load_index(Workspace(Path()).index_file)


def find_entry(name):
    return next(entry for entry in load_store().entries if entry.image.path.name == name)


def get_counted_boxes(photo):
    return sorted(mark["box"] for mark in photo["marks"] if mark["number"])
