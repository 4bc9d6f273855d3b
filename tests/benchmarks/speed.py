"""Time densecount beside its peers, on the same photos at the same working size.

python tests/benchmarks/speed.py SET PEER_PYTHON [--side PIXELS] [--peers NAME...] [--train-minutes M]

SET holds `few/`, `train/` and `test/`. PEER_PYTHON is the interpreter of an environment that has Ultralytics.
"""

import argparse
import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
from processes import DENSECOUNT_COMMAND, measure_median, measure_process

from densecount.core.boxes import compute_median_size
from densecount.core.detections import Detections
from densecount.datasets.writing import write_labels
from densecount.evaluation.metrics import compute_metrics
from densecount.inference.card import STARTER_DIRECTORY, ModelCard
from densecount.workflows.datasets import read_labelled_dataset

PEERS_SCRIPT = Path(__file__).with_name("peers.py").resolve()
PEER_NAMES = "yolo26n.pt", "yolo26n.onnx", "yolo11s.pt", "yolo11s.onnx", "faster-rcnn"


def compute_working_side(images):
    """The median long side at which densecount counts these images, rounded to the peers' stride of 32 px."""
    policy = ModelCard.read_file(STARTER_DIRECTORY).resize
    sides = [
        max(policy.compute_size_for_objects(image.size, compute_median_size(image.labels.boxes))) for image in images
    ]
    return 32 * round(np.median(sides) / 32)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |")


def measure_counting(set_directory, peer_command, long_side, model_names):
    images = read_labelled_dataset(set_directory / "train").labelled
    long_side, paths = long_side or compute_working_side(images), [image.path for image in images]
    own_measurement = sorted(measure_median(*DENSECOUNT_COMMAND, "count", path, repeat_count=3) for path in paths[:5])[
        2
    ]
    directory_cost = measure_median(*DENSECOUNT_COMMAND, "count", set_directory / "train", repeat_count=3)
    own_rate = (len(paths) - 1) / (directory_cost.seconds - own_measurement.seconds)
    print(f"{long_side} px")
    print_row(
        "densecount",
        f"{own_measurement.seconds:.2f} s",
        f"{own_measurement.megabytes:.0f} MB",
        "",
        f"{own_rate:.1f}",
        "",
    )
    for model_name in {Path(name).stem for name in model_names if name.startswith("yolo")}:
        measure_process(*peer_command, "export", model_name, long_side)
    for model_name in model_names:
        count_command = *peer_command, "count", model_name, long_side
        measurement = measure_median(*count_command, paths[0], repeat_count=1)
        timed_paths = paths[: 6 if model_name == "faster-rcnn" else 50]
        rate = 1 / float(measure_process(*count_command, *timed_paths, watch_memory=False).stdout.split()[-1])
        cold_start = (
            f"{measurement.seconds:.2f} s",
            f"{measurement.megabytes:.0f} MB",
            f"{measurement.seconds / own_measurement.seconds:.1f}x",
        )
        print_row(model_name, *cold_start, f"{rate:.1f}", f"{own_rate / rate:.1f}x")


def compute_peer_ap(output, images, classes):
    """`output` ends with the detections that `peers.py` printed for `images`."""
    detections = [Detections.from_arrays(*row) for row in json.loads(output.splitlines()[-1])]
    return compute_metrics([image.labels for image in images], detections, classes, 0.5).AP


def measure_peer_training(set_directory, peer_command, minutes):
    few_dataset, test_images = (
        read_labelled_dataset(set_directory / "few"),
        read_labelled_dataset(set_directory / "test").labelled,
    )
    write_labels("yolo", few_dataset.labelled, few_dataset.classes, Path("few"))
    peer_arguments = (
        compute_working_side(few_dataset.labelled),
        Path("few/data.yaml").resolve(),
        minutes,
        *(image.path for image in test_images),
    )
    measurement = measure_process(*peer_command, "train", "yolo11n", *peer_arguments, watch_memory=False)
    peer_ap = compute_peer_ap(measurement.stdout, test_images, few_dataset.classes)
    print(f"YOLO11n from random weights: AP {peer_ap:.1f} in {measurement.seconds:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("peer_python", type=Path)
    parser.add_argument("--train-minutes", type=float, help="train YOLO11n for this time, instead of counting")
    parser.add_argument("--side", type=int, help="the peers' input size (default: densecount's median)")
    parser.add_argument("--peers", nargs="+", choices=PEER_NAMES, default=PEER_NAMES)
    arguments = parser.parse_args()
    set_directory, peer_command = arguments.set.resolve(), (arguments.peer_python.absolute(), PEERS_SCRIPT)
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
        if arguments.train_minutes:
            measure_peer_training(set_directory, peer_command, arguments.train_minutes)
        else:
            measure_counting(set_directory, peer_command, arguments.side, arguments.peers)
