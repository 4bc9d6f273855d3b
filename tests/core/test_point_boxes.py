import numpy as np

from densecount.core.dataset import Labels
from densecount.core.detections import Detections
from densecount.core.point_boxes import estimate_point_boxes, match_detections

SIZE = (1000, 1000)


def build_grid(origin, spacing):
    return [(origin + spacing * column, origin + spacing * row) for row in range(3) for column in range(3)]


def test_each_cluster_of_points_gets_its_own_spacing():
    boxes = estimate_point_boxes(Labels.from_arrays([], points=build_grid(50, 20) + build_grid(500, 60)), SIZE)
    assert (boxes[:, 2:] - boxes[:, :2]).tolist() == [[20, 20]] * 9 + [[60, 60]] * 9
    assert boxes[0].tolist() == [40, 40, 60, 60]


def test_labelled_boxes_set_the_sides_and_crowd_regions_do_not():
    labels = Labels.from_arrays(
        [(0, 0, 10, 30), (0, 0, 900, 900)], crowd=[False, True], points=[(200, 200), (998, 500)]
    )
    assert estimate_point_boxes(labels, SIZE).tolist() == [[195, 185, 205, 215], [993, 485, 1000, 515]]


def test_a_single_point_gets_a_box():
    assert estimate_point_boxes(Labels.from_arrays([], points=[(500, 500)]), SIZE).tolist() == [[450, 450, 550, 550]]


def test_a_point_matches_the_best_detection_that_is_centred_on_it_alone():
    points = np.array([(20, 20), (50, 20), (200, 200)], np.float32)
    boxes = [(-20, 0, 90, 40), (12, 12, 28, 28), (8, 8, 32, 32), (198, 198, 240, 240)]
    rows, detections = match_detections(points, Detections.from_arrays(boxes, [0.9, 0.3, 0.6, 0.9]))
    assert (rows.tolist(), detections.boxes.tolist()) == ([0], [[8, 8, 32, 32]])
