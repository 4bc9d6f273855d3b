import numpy as np

from densecount.core.detections import Detections
from densecount.inference.bundles import select_central_bundle
from densecount.inference.card import ModelCard
from densecount.inference.multiscale import Prediction
from densecount.inference.overlay import sort_in_reading_order
from densecount.inference.resize import Square
from densecount.inference.result import OUT_OF_DISTRIBUTION_WARNING, WIDE_RANGE_WARNING, Count

CARD = ModelCard(classes=("bar",), resize=Square(side=9), threshold=0.4, typical_score=0.8)
SIZE = (1000, 400)


def make_box_grid(left, top, column_count, row_count):
    return [
        (x, y, x + 20, y + 20)
        for y in range(top, top + 22 * row_count, 22)
        for x in range(left, left + 22 * column_count, 22)
    ]


def make_count(detections):
    return Count.from_prediction(Prediction(detections), 0.4, CARD, SIZE)


def test_bundles_are_ordered_left_to_right_and_isolated_boxes_join_the_nearest():
    detections = Detections.from_arrays(
        make_box_grid(700, 50, 3, 3)
        + make_box_grid(50, 90, 5, 4)
        + make_box_grid(700, 300, 1, 1)
        + make_box_grid(400, 90, 4, 4),
        0.8,
    )
    assert make_count(detections).bundles == [20, 16, 10]


def test_the_central_bundle_includes_its_low_score_detections():
    low_score_detections = Detections.from_arrays(make_box_grid(200, 90, 1, 1) + make_box_grid(360, 90, 1, 1), 0.1)
    detections = Detections.concatenate_detections(
        [Detections.from_arrays(make_box_grid(50, 90, 6, 6) + make_box_grid(400, 90, 4, 4), 0.8), low_score_detections]
    )
    kept = select_central_bundle(detections, 0.4, SIZE)
    assert (len(kept), kept.boxes[:, 0].min()) == (17, 360)


def test_numbering_follows_uneven_rows_within_each_bundle():
    boxes = np.array(make_box_grid(50, 50, 4, 3) + make_box_grid(500, 10, 3, 3), np.float32)
    rng = np.random.default_rng(0)
    permutation = rng.permutation(len(boxes))
    detections = Detections.from_arrays((boxes + rng.uniform(-3, 3, (len(boxes), 1)))[permutation], 0.8)
    assert permutation[sort_in_reading_order(make_count(detections))[0]].tolist() == list(range(len(boxes)))


def test_low_scores_are_doubtful_near_misses_or_out_of_distribution():
    boxes = make_box_grid(50, 50, 6, 1)
    count = make_count(Detections.from_arrays(boxes, [0.8, 0.8, 0.8, 0.41, 0.39, 0.05]))
    assert (len(count), count.doubtful, len(count.near_misses), count.warnings) == (4, 1, 1, (WIDE_RANGE_WARNING,))
    assert make_count(Detections.from_arrays(boxes, 0.45)).warnings == (WIDE_RANGE_WARNING, OUT_OF_DISTRIBUTION_WARNING)
