"""Train with default settings, score on a set's test photos, and print a row of the accuracy table.

python tests/benchmarks/accuracy.py SET [--labels N] [--points] [--foreign DIR] [--keep DIR] -- train-ssl --minutes 10

SET holds `few/`, `unlabelled/` and `test/`. With `--labels`, the rest of `few/` joins the unlabelled photos.
"""

import argparse
import csv
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from processes import DENSECOUNT_COMMAND, measure_process

from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.images import find_images
from densecount.datasets.writing import write_labels
from densecount.evaluation.calibration import CANDIDATE_THRESHOLDS
from densecount.evaluation.count_error import compute_absolute_errors
from densecount.workflows.datasets import import_images, read_labelled_dataset
from densecount.workspace.settings import Workspace

CLICK_DEVIATION = 0.08  # of a simulated click from the centre, as a fraction of the box's width and height


def write_points(images, classes, directory):
    directory.mkdir(parents=True)
    random, rows = np.random.default_rng(0), [("image", "x", "y", "class")]
    for image in images:
        shutil.copy(image.path, directory)
        objects = image.labels.objects
        corners, sides = objects.boxes[:, :2], objects.boxes[:, 2:] - objects.boxes[:, :2]
        points = corners + sides * random.normal(0.5, CLICK_DEVIATION, sides.shape)
        for (x, y), class_index in zip(points, objects.classes, strict=True):
            rows.append((image.path.name, x, y, classes[class_index]))
    with (directory / "points.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def import_set(workspace, set_directory, labelled_count, foreign_directory, as_points):
    few_dataset = read_labelled_dataset(set_directory / "few")
    if as_points:
        write_points(few_dataset.labelled[:labelled_count], few_dataset.classes, workspace.root / "labelled")
    elif labelled_count:
        write_labels("coco", few_dataset.labelled[:labelled_count], few_dataset.classes, workspace.root / "labelled")
    import_images(
        workspace, workspace.root / "labelled" if labelled_count else None, unlabelled=set_directory / "unlabelled"
    )
    import_images(workspace, unlabelled=set_directory / "few", test=set_directory / "test")
    if foreign_directory:  # a fifth of all unlabelled images
        (workspace.root / "foreign").mkdir()
        for path in find_images(foreign_directory)[: len(find_images(set_directory / "unlabelled")) // 4]:
            shutil.copy(path, workspace.root / "foreign")
        import_images(workspace, unlabelled=workspace.root / "foreign")


def compute_best_mae(command, test_directory):
    """The lowest MAE of any threshold. It is reported for comparison, and never used to set a threshold."""
    images = read_labelled_dataset(test_directory).labelled
    lines = measure_process(
        *command, "count", *(image.path for image in images), "--json", "--threshold", SCORE_FLOOR
    ).stdout
    results = map(json.loads, lines.splitlines())
    predictions = [Detections.from_arrays(result["boxes"], result["scores"]) for result in results]
    labels = [image.labels for image in images]
    return compute_absolute_errors(labels, predictions, CANDIDATE_THRESHOLDS).mean(0).min()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("--labels", type=int, default=15)
    parser.add_argument("--points", action="store_true", help="replace each box with a simulated click")
    parser.add_argument("--foreign", type=Path, help="photos of something else, to mix into the unlabelled ones")
    parser.add_argument("--keep", type=Path, help="a new directory for the workspace")
    parser.add_argument("training", nargs="+")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = Workspace(arguments.keep or Path(temporary_directory))
        command = *DENSECOUNT_COMMAND, "-C", workspace.root
        import_set(workspace, arguments.set, arguments.labels, arguments.foreign, arguments.points)
        seconds = measure_process(*command, *arguments.training, watch_memory=False).seconds
        metrics = json.loads(measure_process(*command, "eval", "--json").stdout)
        best_mae = compute_best_mae(command, arguments.set / "test")
    cells = "{AP:.1f} | {AP75:.1f} | {MAE:.2f} | {best_mae:.2f} | {exact:.0f}%".format(**metrics, best_mae=best_mae)
    print(
        f"| {arguments.set.name} | {arguments.labels} | `{' '.join(arguments.training)}` | {seconds:.0f} s | {cells} |"
    )
