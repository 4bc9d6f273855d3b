"""Count the clicks that a simulated user needs to correct each photo's marks.

python tests/benchmarks/correcting.py LABELLED [MODEL]

The user steps through `Review.uncertain_ids` and clicks the wrong marks, then clicks the remaining errors at random.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import densecount
from densecount.core.boxes import compute_centres, compute_sizes
from densecount.workflows.datasets import read_labelled_dataset

MATCH_RADIUS = 0.5  # between the centres of a mark and its object, as a fraction of the object's size


class Measurement(NamedTuple):
    wrong_marks: int  # false or missed, at first
    wrong_marks_after_5_clicks: int
    clicks_to_exact_count: int  # when the count is first exact, although errors may cancel out
    clicks_to_no_wrong_mark: int
    stepped_marks: int
    clicks_while_stepping: int


def find_errors(marks, labels):
    """The false marks, and the boxes of the missed objects, after matching the nearest pairs first."""
    centres = compute_centres(np.array([mark.box for mark in marks]).reshape(-1, 4))
    distances = np.linalg.norm(centres[:, None] - compute_centres(labels), axis=2) / compute_sizes(labels)
    is_false, is_missed, is_near = np.ones(len(marks), bool), np.ones(len(labels), bool), distances < MATCH_RADIUS
    for row, column in np.argwhere(is_near)[distances[is_near].argsort(kind="stable")].tolist():
        if is_false[row] and is_missed[column]:
            is_false[row] = is_missed[column] = False
    return [marks[row] for row in np.flatnonzero(is_false)], labels[is_missed]


def correct_next_uncertain_mark(review, false_marks, missed_boxes, stepped_ids):
    """Step on to the next wrong mark and click it. Returns whether there was one."""
    for mark_id in review.uncertain_ids:
        if mark_id not in stepped_ids:
            stepped_ids.add(mark_id)
            mark = review.get_mark(mark_id)
            if mark in false_marks:
                review.reject_mark(mark_id)
                return True
            if not mark.is_counted and not find_errors([mark], missed_boxes)[0]:
                review.accept_mark(mark_id)
                return True
    return False


def simulate_user(review, labels):
    rng, stepped_ids, stepping_click_count = np.random.default_rng(0), set(), 0
    errors = []  # the numbers of false marks and missed objects, before each click and at the end
    while True:
        false_marks, missed_boxes = find_errors([mark for mark in review.marks if mark.is_counted], labels)
        errors.append((len(false_marks), len(missed_boxes)))
        if not sum(errors[-1]):
            exact_index = next(index for index, (false, missed) in enumerate(errors) if false == missed)
            wrong_counts = sum(errors[0]), sum(errors[:6][-1])
            return Measurement(*wrong_counts, exact_index, len(errors) - 1, len(stepped_ids), stepping_click_count)
        if correct_next_uncertain_mark(review, false_marks, missed_boxes, stepped_ids):
            stepping_click_count += 1
        elif (index := rng.integers(sum(errors[-1]))) < len(false_marks):
            review.reject_mark(false_marks[index].id)
        else:
            review.add_object(*compute_centres(missed_boxes)[index - len(false_marks)])


def disable_propagation(review):
    state = review.get_state()
    state["candidates"]["prior"] |= {"kernel_variance": 0, "bias_variance": 0}
    return densecount.Review.from_state(state)


if __name__ == "__main__":
    model = densecount.load(sys.argv[2] if sys.argv[2:] else "starter")
    measurements = {"without propagation": [], "with propagation": []}
    for image in read_labelled_dataset(Path(sys.argv[1])).labelled:
        review = densecount.Review(image.path, model=model)
        for rows, variant in zip(measurements.values(), (disable_propagation(review), review), strict=True):
            rows.append(simulate_user(variant, image.labels.boxes))
    for title, rows in measurements.items():
        print(title)
        for name, values in zip(Measurement._fields, np.array(rows).T, strict=True):
            print(f"  {name}: median {np.median(values):g}, mean {values.mean():.2f}, maximum {values.max()}")
