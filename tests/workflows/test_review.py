import json
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import densecount
from densecount.core.detections import Detections
from densecount.errors import DensecountError, UsageError
from densecount.inference.backend import Backend
from densecount.inference.card import ModelCard
from densecount.inference.multiscale import Prediction
from densecount.inference.predictor import Predictor
from densecount.inference.resize import Square
from densecount.workflows.models import Model

SIDE = 200
RED, GREEN, BLUE = (220, 0, 0), (0, 220, 0), (0, 0, 220)
# Rows of four objects: confident, missed, and falsely counted.
COLOURS, SCORES = [RED] * 4 + [GREEN] * 4 + [BLUE] * 4, [0.9] * 4 + [0.45] * 4 + [0.55] * 4
BOXES = [(x, y, x + 20, y + 20) for y in (10, 70, 130) for x in (10, 50, 90, 130)]
CONFIDENT_IDS, FALSE_IDS, MISSED_IDS = [0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]  # by descending score


class FixedBackend(Backend):
    def __init__(self, detections):
        self.detections, self.call_count = detections, 0

    def predict_batch(self, images, min_score):
        self.call_count += 1
        return [self.detections.filter_by_score(min_score) for _ in images]


def create_model(detections, side=SIDE):
    card = ModelCard(classes=("bar",), resize=Square(side=side), threshold=0.5)
    return Model(Predictor(card, FixedBackend(detections)))


def draw_photo():
    photo = np.full((SIDE, SIDE, 3), 128, np.uint8)
    for (x1, y1, x2, y2), colour in zip(BOXES, COLOURS, strict=True):
        photo[y1:y2, x1:x2] = colour
    return photo


def create_review(boxes=BOXES, scores=SCORES, **options):
    return densecount.Review(draw_photo(), model=create_model(Detections.from_arrays(boxes, scores)), **options)


def get_counted_ids(review):
    return [mark.id for mark in review.marks if mark.is_counted]


def take_snapshot(review):
    count = review.count
    return review.marks, review.uncertain_ids, count.boxes.tolist(), count.scores.tolist(), count.per_class


def test_an_unedited_review_has_the_count_of_the_model():
    model = densecount.load("starter")
    photo = densecount.__path__[0] + "/../sample_data/image.jpg"
    count, expected = densecount.Review(photo, model=model).count, model.count(photo)
    assert len(count) > 10
    assert count.boxes.tolist() == expected.boxes.tolist()
    assert count.near_misses.boxes.tolist() == expected.near_misses.boxes.tolist()
    assert (count.is_doubtful.tolist(), count.warnings) == (expected.is_doubtful.tolist(), expected.warnings)


def test_corrections_propagate_to_similar_candidates_without_the_model():
    model = create_model(Detections.from_arrays(BOXES, SCORES))
    review = densecount.Review(draw_photo(), model=model)
    assert review.add_object(22, 78) == 8
    assert (review.changed_ids, get_counted_ids(review)) == (MISSED_IDS, CONFIDENT_IDS + FALSE_IDS + MISSED_IDS)
    assert review.remove_object(0, 140) == 4
    assert (review.changed_ids, get_counted_ids(review)) == (FALSE_IDS, CONFIDENT_IDS + MISSED_IDS)
    assert model.predictor.backend.call_count == 1


def test_embeddings_replace_the_pixels():
    detections = Detections.from_arrays(BOXES[4:8], 0.42)
    embeddings = np.array([[1, 0], [0, 1], [1, 0], [0, 1]], np.float32)
    model = create_model(Detections(detections.boxes, detections.scores, detections.classes, embeddings))
    review = densecount.Review(draw_photo(), model=model)
    review.accept_mark(0)
    assert get_counted_ids(review) == [0, 2]


def test_examples_select_the_example_model(monkeypatch):
    model, calls = create_model(Detections.from_arrays(BOXES, SCORES)), []
    monkeypatch.setattr("densecount.workflows.review.load_example_model", lambda *args: calls.append(args) or model)
    review = densecount.Review(draw_photo(), examples=BOXES[:2], counter_examples=BOXES[-1:], device="cpu")
    assert (len(review.count), calls[0][1:]) == (8, (BOXES[:2], BOXES[-1:], "cpu"))
    for options in {"examples": BOXES, "model": model}, {"counter_examples": BOXES}:
        with pytest.raises(UsageError, match="examples"):
            densecount.Review(draw_photo(), **options)


def test_a_model_name_is_refused():
    with pytest.raises(UsageError, match=r"result of densecount\.load\(\), not 'starter'"):
        densecount.Review(draw_photo(), model="starter")


def test_propagation_does_not_count_an_object_twice():
    review = create_review([*BOXES, np.add(BOXES[5], 2)], [*SCORES, 0.449])
    review.accept_mark(8)
    assert get_counted_ids(review) == list(range(12))


def test_an_added_object_without_a_candidate_is_centred_and_has_the_size_of_its_neighbours():
    review = create_review()
    mark = review.get_mark(review.add_object(180, 195))
    assert (mark.id, mark.box, mark.is_explicit, len(review.count)) == (12, (170, 190, 190, 200), True, 9)
    review.undo_edit()
    assert (review.changed_ids, len(review.count)) == ([12], 8)


def test_a_photo_without_candidates_can_be_labelled():
    review = densecount.Review.from_state(create_review([], []).get_state())
    with pytest.raises(UsageError, match="no object to remove"):
        review.remove_object(5, 5)
    review.add_object(100, 100)
    review.add_box((0, 0, 30, 30), "pipe")
    assert review.count.boxes.tolist() == [[95, 95, 105, 105], [0, 0, 30, 30]]
    assert review.count.per_class == {"bar": 1, "pipe": 1}


def test_a_rejected_prediction_gives_near_misses(monkeypatch):
    prediction = Prediction(Detections.from_arrays(BOXES, SCORES), "not packed")
    monkeypatch.setattr(Predictor, "predict_image", lambda *_: prediction)
    review = create_review()
    assert (len(review.count), review.count.rejection.reason, review.uncertain_ids[:4]) == (
        0,
        "not packed",
        [0, 1, 2, 3],
    )
    review.add_object(20, 20)
    assert (get_counted_ids(review), review.count.rejection) == ([0, 1, 2, 3], None)


def test_boxes_and_classes_are_edited_by_id():
    review = create_review()
    review.set_box(1, (48, -5, 75, 33))
    assert (review.changed_ids, review.get_mark(1).box) == ([1], (48, 0, 75, 33))
    review.set_class(1, "pipe")
    assert (review.changed_ids, review.get_mark(1).box) == ([1], (48, 0, 75, 33))
    assert review.count.per_class == {"bar": 7, "pipe": 1}
    assert review.count_region((0, 0, 80, 50)).per_class == {"bar": 1, "pipe": 1}


def test_uncertain_ids_start_at_the_threshold_and_omit_edited_marks():
    review = create_review(BOXES[::2], [0.9, 0.59, 0.52, 0.45, 0.36, 0.1])
    assert review.uncertain_ids == [2, 3, 1, 4]
    review.accept_mark(2)
    assert 2 not in review.uncertain_ids


@pytest.mark.parametrize("threshold", [0, 1])
def test_edits_hold_at_an_extreme_threshold(threshold):
    review = create_review(BOXES[:2], 0.5, threshold=threshold)
    review.accept_mark(0)
    review.reject_mark(1)
    assert (review.count.boxes.tolist(), review.count.doubtful) == ([list(BOXES[0])], 0)


COORDINATES, IDS = st.floats(0, SIDE), st.integers(0, len(BOXES) - 1)
OPERATIONS = st.one_of(
    st.tuples(st.just("add_object"), COORDINATES, COORDINATES),
    st.tuples(st.sampled_from(["accept_mark", "reject_mark"]), IDS),
    st.tuples(st.just("set_class"), IDS, st.sampled_from(["bar", "pipe"])),
    st.tuples(st.just("set_box"), IDS, st.just((3.3, 4.4, 50.1, 60.7))),
)


@settings(max_examples=25)
@given(st.lists(OPERATIONS, min_size=1, max_size=10))
def test_edits_hold_and_the_history_is_restored_exactly(operations):
    review = create_review()
    snapshots, expected = [take_snapshot(review)], {}
    for name, *arguments in operations:
        added_id = getattr(review, name)(*arguments)
        expected[arguments[0] if added_id is None else added_id] = name != "reject_mark"
        assert {mark.id: mark.is_counted for mark in review.marks if mark.is_explicit} == expected
        assert len(review.count) == len(get_counted_ids(review))
        snapshots.append(take_snapshot(review))
    for snapshot in snapshots[-2::-1]:
        assert review.undo_edit()
        assert take_snapshot(review) == snapshot
    assert not review.undo_edit()
    for snapshot in snapshots[1:]:
        review = densecount.Review.from_state(json.loads(json.dumps(review.get_state())))
        assert review.redo_edit()
        assert take_snapshot(review) == snapshot
    assert not review.redo_edit()


def test_a_new_edit_discards_the_undone_edits():
    review = create_review()
    review.reject_mark(0)
    review.undo_edit()
    assert (review.can_undo, review.can_redo) == (False, True)
    review.reject_mark(1)
    assert (review.can_undo, review.can_redo) == (True, False)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("add_object", (-1, 5)),
        ("add_object", (5, float("nan"))),
        ("remove_object", (5, SIDE + 1)),
        ("accept_mark", (-1,)),
        ("reject_mark", (12,)),
        ("set_box", (0, (9, 9, 5, 20))),
        ("set_box", (0, (0, 0, float("inf"), 20))),
        ("add_box", ((300, 0, 310, 10),)),
        ("add_box", ((0, 0, 10),)),
        ("add_box", (("a", 0, 10, 10),)),
        ("add_box", ((0, 0, 1e39, 10),)),
        ("add_object", (None, 5)),
        ("set_class", (0, " ")),
    ],
)
def test_an_invalid_edit_changes_nothing(name, arguments):
    review = create_review()
    state = review.get_state()
    with pytest.raises(UsageError):
        getattr(review, name)(*arguments)
    assert review.get_state() == state


def test_a_damaged_state_is_refused():
    state = create_review().get_state()
    edit = {"mark_id": 13, "is_counted": True, "box": [0, 0, 5, 5], "class_name": "bar"}
    truncated = state["candidates"] | {"rows": state["candidates"]["rows"][:-16]}
    for change in {"edits": [edit]}, {"candidates": truncated}, {"format_version": 2}:
        with pytest.raises(DensecountError, match="damaged"):
            densecount.Review.from_state(state | change)


def test_a_correction_among_1000_objects_takes_under_50_ms():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 980, (3000, 2))
    scores = np.concatenate([rng.uniform(0.5, 1, 1000), rng.uniform(0.03, 0.5, 2000)])
    model = create_model(Detections.from_arrays(np.hstack([corners, corners + 20]), scores), 1000)
    review = densecount.Review(rng.integers(0, 256, (1000, 1000, 3), np.uint8), model=model)
    durations = []
    for x, y in corners[-10:] + 10:
        start_time = time.thread_time()
        review.add_object(x, y)
        assert len(review.count) >= 1000
        durations.append(time.thread_time() - start_time)
    assert np.median(durations) < 0.05


def test_review_is_imported_on_first_use_and_without_torch():
    code = "import sys, densecount; assert 'numpy' not in sys.modules\n"
    code += "densecount.Review; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
