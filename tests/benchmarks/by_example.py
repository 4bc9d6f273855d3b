"""Count each photo of a labelled set from three examples: its own, and then those of the previous photo.

python tests/benchmarks/by_example.py LABELLED [PHOTO_COUNT]

The examples are the labelled boxes at the 30th, 50th and 70th percentiles of area.
"""

import sys
import time
from pathlib import Path

import numpy as np
from correcting import find_errors

import densecount
from densecount.core.boxes import compute_areas
from densecount.workflows.datasets import read_labelled_dataset
from densecount.workflows.examples import load_example_model


def load_model(image):
    boxes = image.labels.boxes[compute_areas(image.labels.boxes).argsort()]
    return load_example_model(image.path, boxes[[len(boxes) * tenths // 10 for tenths in (3, 5, 7)]])


def measure_image(model, image):
    """The relative count error, F1 and CPU seconds."""
    start_time, labels = time.process_time(), image.labels.boxes
    marks = [mark for mark in densecount.Review(image.path, model=model).marks if mark.is_counted]
    match_count = len(marks) - len(find_errors(marks, labels)[0])
    error = abs(len(marks) - len(labels)) / len(labels)
    return error, 2 * match_count / (len(marks) + len(labels)), time.process_time() - start_time


if __name__ == "__main__":
    images = read_labelled_dataset(Path(sys.argv[1])).labelled
    photo_count = min(int(sys.argv[2]), len(images)) if sys.argv[2:] else len(images)
    images = [images[index * len(images) // photo_count] for index in range(photo_count)]
    measurements = {"own examples": [], "another photo's examples": []}
    for image, next_image in zip(images, [*images[1:], images[0]], strict=True):
        model = load_model(image)
        for rows, counted_image in zip(measurements.values(), (image, next_image), strict=True):
            rows.append(measure_image(model, counted_image))
    for name, rows in measurements.items():
        errors, f1, _ = np.array(rows).T
        print(f"{name}: mean error {errors.mean():.1%}, median error {np.median(errors):.1%}, F1 {100 * f1.mean():.1f}")
    print(f"median CPU seconds for another photo: {np.median(np.array(rows)[:, 2]):.1f}")
