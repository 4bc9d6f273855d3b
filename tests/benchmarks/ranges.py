"""How often a count's range holds the true count, and which counts warn.

python tests/benchmarks/ranges.py LABELLED_DIRECTORY... [--model MODEL] [--plain]

Each photo is also counted blurred, and beside the next photo's objects at a half to a sixth of the size of its own.
"""

import argparse
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
from processes import DENSECOUNT_COMMAND, measure_process

from densecount.core.boxes import compute_median_size, rescale_boxes
from densecount.core.dataset import LabelledImage, Labels
from densecount.core.images import load_image
from densecount.inference.resize import scale_size
from densecount.workflows.datasets import read_labelled_dataset

BAD_ERROR, GOOD_ERROR = 0.1, 0.03  # fractions of the true count
BLUR_SIGMAS = (0.04, 0.14)  # in object sizes
DISTANCE_RATIOS = (2, 6)
NEAR_OBJECT_SIZE = 80  # pixels, so that the farthest objects have 13


def load_scaled_image(image, object_size):
    size = scale_size(image.size, object_size / compute_median_size(image.labels.boxes))
    return load_image(image.path, size), rescale_boxes(image.labels.objects.boxes, image.size, size)


def blur_image(image, _, random):
    """A Gaussian blur, or a horizontal streak. The starter trains on other kernels."""
    pixels, boxes = load_scaled_image(image, NEAR_OBJECT_SIZE / 2)
    sigma = random.uniform(*BLUR_SIGMAS) * NEAR_OBJECT_SIZE / 2
    sigma_x, sigma_y = (sigma, sigma) if random.random() < 0.5 else (1.5 * sigma, 0.3)
    return cv2.GaussianBlur(pixels, (0, 0), sigmaX=sigma_x, sigmaY=sigma_y), boxes


def add_far_bundle(image, other_image, random):
    near, near_boxes = load_scaled_image(image, NEAR_OBJECT_SIZE)
    far, far_boxes = load_scaled_image(other_image, NEAR_OBJECT_SIZE / np.exp(random.uniform(*np.log(DISTANCE_RATIOS))))
    height = max(len(near), len(far))
    padded = [np.pad(part, [(0, height - len(part)), (0, 0), (0, 0)], constant_values=110) for part in (near, far)]
    return np.hstack(padded), np.vstack([near_boxes, far_boxes + np.array([near.shape[1], 0] * 2)])


def write_variants(images, transform, output_directory):
    output_directory.mkdir(parents=True)
    random, variants = np.random.default_rng(0), []
    for index, image in enumerate(images):
        pixels, boxes = transform(image, images[(index + 1) % len(images)], random)
        path = output_directory / f"{index}.jpg"
        cv2.imwrite(str(path), pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])
        variants.append(LabelledImage(path, pixels.shape[1::-1], Labels.from_arrays(boxes)))
    return variants


def count_images(images, model):
    """A row for each image: the true count, the count, the range, and whether it warned."""
    command = *DENSECOUNT_COMMAND, "count", *(image.path for image in images), "--model", model, "--json"
    results = map(json.loads, measure_process(*command, watch_memory=False).stdout.splitlines())
    return [
        (len(image.labels.objects), result["count"], *result.get("range", (0, 0)), bool(result["warnings"]))
        for image, result in zip(images, results, strict=True)
    ]


def format_row(name, rows):
    expected, counts, lows, highs, has_warning = np.array(rows).T
    errors = abs(counts - expected)
    is_bad, is_good = errors > BAD_ERROR * expected, errors <= GOOD_ERROR * expected
    cells = (
        name,
        len(rows),
        f"{errors.mean():.1f}",
        f"{((lows <= expected) & (expected <= highs)).mean():.0%}",
        f"{np.median((highs - lows) / expected):.0%}",
        f"{(is_bad & (has_warning == 0)).sum()} of {is_bad.sum()}",
        f"{(is_good & (has_warning == 1)).sum()} of {is_good.sum()}",
    )
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--plain", action="store_true", help="count only the photos as they are")
    arguments, all_rows = parser.parse_args(), []
    print("| Photos | Number | MAE | In range | Median width | Over 10% off, no warning | Within 3%, warned |")
    for directory in arguments.directories:
        images = read_labelled_dataset(directory).labelled
        with tempfile.TemporaryDirectory() as scratch_directory:
            variants = {"": images}
            for suffix, transform in () if arguments.plain else ((", blurred", blur_image), (", far", add_far_bundle)):
                variants[suffix] = write_variants(images, transform, Path(scratch_directory, transform.__name__))
            for suffix, variant_images in variants.items():
                all_rows += (rows := count_images(variant_images, arguments.model))
                print(format_row(f"{directory}{suffix}", rows), flush=True)
    print(format_row("All", all_rows))
