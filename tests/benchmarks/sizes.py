"""Compare each photo's median object size with that of its labels.

python tests/benchmarks/sizes.py LABELLED [MODEL]
"""

import sys
from pathlib import Path

import numpy as np

import densecount
from densecount.core.boxes import compute_median_size
from densecount.workflows.datasets import read_labelled_dataset

if __name__ == "__main__":
    model = densecount.load(sys.argv[2] if sys.argv[2:] else "starter")
    errors = np.array(
        [
            100 * (np.median(model.count(image.path).sizes) / compute_median_size(image.labels.boxes) - 1)
            for image in read_labelled_dataset(Path(sys.argv[1])).labelled
        ]
    )
    print(f"median error {np.median(errors):+.1f}%, from {errors.min():+.1f}% to {errors.max():+.1f}%")
    print(f"{(np.abs(errors) <= 5).sum()} of {len(errors)} photos are within 5%")
