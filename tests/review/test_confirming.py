"""What Confirm writes to the annotation store."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from densecount.core.dataset import Labels
from densecount.core.splits import DatasetSplit
from densecount.inference.regions import Region
from densecount.review.open_photo import PARTIAL_LABELS_WARNING
from densecount.workflows.confirmation import compute_uncovered_boxes
from densecount.workflows.datasets import import_images, load_training_data
from densecount.workflows.labels import set_labels
from densecount.workspace.index import Provenance
from densecount.workspace.index_file import save_index
from densecount.workspace.settings import Workspace
from tests.coco_samples import get_sorted_names, write_image
from tests.fixed_model import BOXES
from tests.review.samples import find_entry, get_counted_boxes, load_store, write_photos
from tests.shapes import write_shapes

LEFT, RIGHT = ([[x1, 0], [x2, 0], [x2, 30], [x1, 30]] for x1, x2 in ((0, 18), (18, 30)))


@pytest.fixture
def workspace(start_server):
    write_photos("a.png", "b.png")
    return Workspace(Path())


def store_labels(workspace, labels, class_names=("rod", "pipe"), provenance=Provenance.IMPORTED):
    import_images(workspace, unlabelled=Path("photos"))
    set_labels(workspace, find_entry("a.png").id, labels, class_names, provenance)


def mark_covered(boxes, points):
    return ((points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])).all(2).any(1)


def test_only_the_confirmed_photo_becomes_labelled_and_the_others_unlabelled(workspace, start_server):
    client = start_server("photos", model="model")
    client.request_json("photos?name=dropped.png", write_image(Path("c.png")).read_bytes())
    client.edit_photo(client.open_photo("b.png"), "add", point=[20, 20])
    assert not workspace.index_file.exists()
    assert client.edit_photo(client.open_photo("dropped.png"), "confirm")["state"] == "confirmed"
    data = load_training_data(workspace)
    assert (get_sorted_names(data.labelled), get_sorted_names(data.unlabelled)) == (["dropped.png"], ["a.png", "b.png"])
    assert (data.classes, find_entry("dropped.png").provenance) == (("bar",), Provenance.CONFIRMED)
    np.testing.assert_allclose(data.labelled[0].labels.boxes, BOXES[:3], atol=1e-4)


def test_a_confirmed_photo_replaces_the_sample(workspace, start_server):
    import_images(workspace, write_shapes(Path("sample"), [0]))
    save_index(replace(load_store(), is_sample=True), workspace.index_file)
    workspace.set_current_model(Path("model"))
    client = start_server("photos")
    assert "replace the bundled sample" in client.edit_photo(client.open_photo("a.png"), "confirm")["messages"][0]
    assert (len(load_store().entries), load_store().is_sample, workspace.settings.model) == (2, False, None)


def test_test_photos_and_their_copies_stay_out_of_training(workspace, start_server):
    import_images(workspace, write_shapes(Path("train"), [0]), test=write_shapes(Path("test"), [1, 2]))
    Image.open("test/2.png").resize((120, 120)).save("photos/copy.jpg", quality=95)
    client = start_server("photos", "test", model="model")
    for name in "test/1.png", "photos/copy.jpg":
        assert "test photo" in client.edit_photo(client.open_photo(name), "confirm")["messages"][0]
    assert find_entry("1.png").split is find_entry("copy.jpg").split is DatasetSplit.TEST
    data = load_training_data(workspace)
    assert get_sorted_names(data.labelled + data.unlabelled) == ["0.png", "a.png", "b.png"]


def test_stored_labels_are_shown_and_confirm_changes_only_what_was_edited(workspace, start_server):
    boxes = [[1, 10, 6, 15], [8, 10, 13, 15], [15, 10, 20, 15], [0, 20, 30, 30]]
    ignored, points = [[30, 0, 40, 9]], [[35, 15]]
    labels = Labels.from_arrays(boxes, [0, 1, 0, 1], [0, 0, 0, 1], [0, 1, 0, 0], points=points, ignored=ignored)
    store_labels(workspace, labels)
    client = start_server(model="model")
    photo = client.open_photo("a.png")
    assert (photo["state"], photo["count"], photo["can_undo"]) == ("imported", 4, False)
    assert [area["name"] for area in photo["excluded_areas"]] == ["crowd of pipe", "ignored"]
    client.edit_photo(client.edit_photo(photo, "remove", mark_id=0), "confirm")
    stored, names = find_entry("a.png").labels, load_store().all_classes
    columns = stored.boxes.tolist(), [names[index] for index in stored.classes], stored.crowd, stored.difficult
    assert sorted(zip(*columns, strict=True)) == [
        (boxes[3], "pipe", True, False),
        (boxes[1], "pipe", False, True),
        (boxes[2], "rod", False, False),
    ]
    assert (stored.ignored.tolist(), stored.points.tolist()) == (ignored, points)


def test_a_recount_of_a_labelled_photo_keeps_its_labels_and_its_class(workspace, start_server):
    store_labels(workspace, Labels.from_arrays([[0, 0, 6, 6], [5, 20, 9, 24]]), ["rod"])
    client = start_server(model="model")
    photo = client.edit_photo(client.open_photo("a.png"), "recount")
    assert get_counted_boxes(photo) == [[0, 0, 6, 6], [5, 20, 9, 24], *BOXES[1:3]]
    assert photo["classes"] == [{"name": "rod", "count": 4}]


def test_edits_take_a_class_that_the_workspace_gets_later_unless_the_user_named_theirs(workspace, start_server):
    client = start_server("photos", model="model")
    client.edit_photo(client.open_photo("b.png"), "add", point=[20, 20])
    store_labels(workspace, Labels.from_arrays([[0, 0, 6, 6]]), ["rod"])
    photo = client.open_photo("b.png")
    assert photo["classes"] == [{"name": "rod", "count": 4}]
    client.edit_photo(photo, "rename_class", class_name="pipe")
    photo = client.edit_photo(start_server("photos", model="model").open_photo("b.png"), "confirm")
    assert (photo["messages"][-1], photo["renamable_class"]) == ("The workspace had no class named pipe.", None)
    assert set(load_store().classes) == {"rod", "pipe"}


def test_confirm_reports_that_points_train(workspace, start_server):
    store_labels(workspace, Labels.from_arrays([], points=[[35, 15]]), ["rod"])
    client = start_server(model="model")
    messages = client.edit_photo(client.open_photo("a.png"), "confirm")["messages"]
    assert messages == ["densecount train-ssl will learn from this photo."]


def test_the_labels_of_a_region_warn_that_they_are_not_the_photos_count(workspace, start_server):
    client = start_server("photos", model="model")
    photo = client.edit_photo(client.edit_photo(client.open_photo("a.png"), "set_region", region=LEFT), "confirm")
    photo = client.edit_photo(client.edit_photo(photo, "set_region", region=None), "discard")
    assert (photo["count"], photo["state"], photo["warnings"]) == (2, "confirmed", [PARTIAL_LABELS_WARNING])
    assert PARTIAL_LABELS_WARNING.encode() in client.send_request("api/counts.csv").content


def test_labels_that_arrive_during_a_review_are_replaced_only_on_request(workspace, start_server):
    client = start_server("photos", model="model")
    client.edit_photo(client.open_photo("a.png"), "add", point=[20, 20])
    store_labels(workspace, Labels.from_arrays([[5, 20, 9, 24]]))
    photo = client.open_photo("a.png")
    assert (photo["count"], photo["has_changed_labels"]) == (4, True)
    assert client.edit_photo(photo, "confirm", 409)["code"] == "label_conflict"
    assert len(find_entry("a.png").labels) == 1
    client.edit_photo(photo, "confirm", replace_labels=True)
    assert len(find_entry("a.png").labels) == 4


def test_the_outside_of_confirmed_regions_is_ignored_until_the_whole_photo_is_confirmed(workspace, start_server):
    client = start_server("photos", model="model")
    photo, points = client.open_photo("a.png"), np.array([(9, 15), (24, 15), (35, 15)])
    for region, count, label_count, expected in (
        (LEFT, 2, 2, [0, 1, 1]),
        (RIGHT, 1, 3, [0, 0, 1]),
        (None, 3, 3, [0] * 3),
    ):
        photo = client.edit_photo(client.edit_photo(photo, "set_region", region=region), "confirm")
        labels = load_training_data(workspace).labelled[0].labels
        assert (photo["count"], len(labels.objects), photo["excluded_areas"]) == (count, label_count, [])
        assert mark_covered(labels.boxes[labels.crowd], points).tolist() == expected


def test_confirming_a_region_keeps_the_labels_outside_it(workspace, start_server):
    store_labels(workspace, Labels.from_arrays([[1, 10, 6, 15], [30, 10, 35, 15]]))
    client = start_server(model="model")
    photo = client.edit_photo(client.open_photo("a.png"), "set_region", region=LEFT)
    assert "outside the region" in client.edit_photo(photo, "add", 400, point=[25, 25])["error"]
    client.edit_photo(client.edit_photo(photo, "remove", mark_id=0), "confirm")
    labels = find_entry("a.png").labels
    assert (labels.boxes.tolist(), len(labels.ignored)) == ([[30, 10, 35, 15]], 0)


def test_ignored_boxes_cover_the_outside_of_a_concave_polygon_and_little_of_its_inside():
    region = Region.parse_coordinates([(100, 50), (900, 130), (500, 400), (870, 760), (60, 640)])
    points = np.random.default_rng(0).uniform(0, (1000, 800), (5000, 2))
    is_covered = mark_covered(compute_uncovered_boxes([region], (1000, 800)), points)
    is_inside = region.contains_centres(np.tile(points, 2))
    assert is_covered[~is_inside].all()
    assert is_covered[is_inside].mean() < 0.15
