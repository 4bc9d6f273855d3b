"""Time each command, the Python API and the review page on small and large rendered inputs.

python tests/benchmarks/input_sizes.py [photos] [datasets] [python] [page] [training-memory]

The default is all but `training-memory`, which trains on 10,000 photos of 8 MP.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from processes import DENSECOUNT_COMMAND, measure_process
from rendered_inputs import write_dataset, write_empty_image, write_tiled_image
from review_page import launch_browser

import densecount
from densecount.core.dataset import LabelledImage
from densecount.core.files import compute_file_digest
from densecount.core.splits import DatasetSplit
from densecount.datasets.writing import write_labels
from densecount.workspace.index import Entry, Index
from densecount.workspace.index_file import save_index
from densecount.workspace.settings import Workspace

DATASET_SIZES = 10, 500
# In this order, each finds what it needs in the workspace.
DATASET_COMMANDS = (
    "import photos",
    "info",
    "info --preview preview",
    "convert --to yolo --out yolo",
    "convert --to voc --out voc",
    "count photos --csv counts.csv --objects-csv objects.csv",
    "eval photos --report report.html",
    "split --ratio 0.3",
    "suggest",
    "train-ssl --steps 10",
    "runs",
    "export counter.onnx",
    "recipes",
    "--help",
)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def run_command(*arguments, **options):
    return measure_process(*DENSECOUNT_COMMAND, *arguments, **options)


def format_cost(cost):
    return f"{cost.seconds:.2f} s, {cost.megabytes:,.0f} MB"


def describe_image(image):
    return f"{np.prod(image.size) / 1e6:.3g} MP, {len(image.labels):,} objects"


def measure_photos():
    images = [write_tiled_image(f"{count}x{zoom}.jpg", count, zoom) for count, zoom in ((1, 1), (3, 1), (9, 1), (9, 2))]
    images += [write_empty_image(f"empty{count}.jpg", count) for count in (1, 6, 12)]
    run_command("count", images[0].path)  # fills the page cache
    print_row("Photo", "`count`", "With `--annotate`", "`eval`")
    for image in images:
        costs = [run_command("count", image.path, "--json")]
        actual_count = json.loads(costs[0].stdout)["count"]
        assert abs(actual_count - len(image.labels)) <= 0.1 * len(image.labels), actual_count
        if len(image.labels):
            write_labels("coco", [image], ["end"], Path(image.path.stem))
            costs += run_command("count", image.path, "--annotate", "out"), run_command("eval", image.path.stem)
        print_row(describe_image(image), *map(format_cost, costs))


def measure_datasets():
    for photo_count in DATASET_SIZES:
        write_dataset(Path(str(photo_count), "photos"), photo_count)
    print_row("Command", *(f"{photo_count:,} photos" for photo_count in DATASET_SIZES))
    for command in DATASET_COMMANDS:
        costs = [run_command(*command.split(), cwd=str(photo_count)) for photo_count in DATASET_SIZES]
        print_row(f"`{command}`", *map(format_cost, costs))


def measure_call(function, *arguments):
    """The result, and the formatted duration."""
    start_time = time.perf_counter()
    return function(*arguments), f"{1000 * (time.perf_counter() - start_time):,.0f} ms"


def measure_python():
    print_row("Photo", "`model.count(array)`", "`Review(array)`", "`remove_object`", "`get_state`")
    model = densecount.load("starter")
    images = write_tiled_image("small.jpg", 1), write_tiled_image("large.jpg", 9)
    densecount.Review(images[0].path, model=model)  # imports the modules
    for image in images:
        pixels = np.array(Image.open(image.path))
        count, count_time = measure_call(model.count, pixels)
        review, review_time = measure_call(partial(densecount.Review, model=model), pixels)
        _, edit_time = measure_call(review.remove_object, *count.boxes[0].reshape(2, 2).mean(0))
        print_row(describe_image(image), count_time, review_time, edit_time, measure_call(review.get_state)[1])


def measure_page():
    """From starting `review` until the page, in a browser that is already open, shows the first photo's count."""
    write_dataset(Path("photos"), DATASET_SIZES[-1])
    images = write_tiled_image("small.jpg", 1), write_tiled_image("large.jpg", 9)
    inputs = {describe_image(image): image.path for image in images} | {f"{DATASET_SIZES[-1]} photos": "photos"}
    print_row("`review` of", "First count")
    with sync_playwright() as playwright:
        browser = launch_browser(playwright)
        for description, path in inputs.items():
            page, start_time = browser.new_page(), time.perf_counter()
            command = [*DENSECOUNT_COMMAND, "review", path, "--no-browser"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
                try:
                    page.goto(server.stdout.readline().strip())
                    page.wait_for_function("() => /[1-9]/.test(document.getElementById('count').textContent)")
                    print_row(description, f"{time.perf_counter() - start_time:.1f} s")
                finally:
                    page.close()
                    server.terminate()


def measure_training_memory():
    """The index is written directly, because `import` would merge the identical images."""
    image, dense_image = write_tiled_image("photo.jpg", 2, 2.55), write_tiled_image("crowded.jpg", 7)
    images = [dense_image]
    for index in range(10_000):
        os.link(image.path, f"{index}.jpg")
        images.append(LabelledImage(Path(f"{index}.jpg").resolve(), image.size, image.labels))
    digests = [compute_file_digest(dense_image.path), *[compute_file_digest(image.path)] * 10_000]
    entries = tuple(
        Entry(item, digest, DatasetSplit.TRAIN, item.labels) for item, digest in zip(images, digests, strict=True)
    )
    save_index(Index(("end",), entries), Workspace(Path()).index_file)
    print_row("`pretrain --minutes 2`, 10,000 photos of 8 MP", format_cost(run_command("pretrain", "--minutes", 2)))


TABLES = {
    "photos": measure_photos,
    "datasets": measure_datasets,
    "python": measure_python,
    "page": measure_page,
    "training-memory": measure_training_memory,
}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or ("photos", "datasets", "python", "page"):
        with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
            TABLES[table_name]()
        print()
