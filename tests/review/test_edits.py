"""Saved edits, and what happens to them when something else changes."""

import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from densecount.errors import DensecountError
from densecount.workspace.settings import Workspace
from tests.coco_samples import write_image
from tests.fixed_model import save_model
from tests.review.colour_model import EXAMPLE_LOADER, write_shape_photos
from tests.review.samples import get_counted_boxes, write_photos

ADDED_BOX = [10, 10, 18, 18]


@pytest.fixture
def client(start_server):
    write_photos("a.png", "b.png")
    Workspace(Path()).set_current_model(Path("model"))
    return start_server("photos")


@pytest.fixture
def edited(client):
    return client.edit_photo(client.open_photo("a.png"), "add_box", box=ADDED_BOX)


def test_of_simultaneous_edits_from_two_servers_exactly_one_is_saved(client, start_server):
    photo, clients = client.open_photo("a.png"), [client, start_server("photos")] * 3

    def add_box(index):
        return clients[index].edit_photo(photo, "add_box", None, box=[index, 10, 18, 18])

    with ThreadPoolExecutor(len(clients)) as pool:
        results = list(pool.map(add_box, range(len(clients))))
    [saved] = [result for result in results if result.get("code") != "stale"]
    assert [each.open_photo("a.png")["marks"] for each in clients[:2]] == [saved["marks"]] * 2


def test_an_edit_that_cannot_be_written_is_reported_and_not_shown(client, edited, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert "No space left" in client.edit_photo(edited, "remove", 400, mark_id=0)["error"]
    assert client.open_photo("a.png")["marks"] == edited["marks"]


def test_undoing_an_added_box_and_redoing_it(client, edited):
    undone = client.edit_photo(edited, "undo")
    assert (undone["count"], undone["can_undo"]) == (3, False)
    assert client.edit_photo(undone, "redo")["marks"] == edited["marks"]


def test_a_new_model_marks_unedited_photos_and_a_recount_keeps_the_corrections(client, edited):
    edited = client.edit_photo(edited, "remove", mark_id=0)
    assert client.open_photo("b.png")["count"] == 3
    Workspace(Path()).set_current_model(save_model(Path("new"), ("rod",), box_count=2))
    assert [row["count"] for row in client.request_json("photos")["photos"]] in ([3, None], [3, 2])
    assert client.open_photo("b.png")["classes"] == [{"name": "rod", "count": 2}]
    photo = client.open_photo("a.png")
    assert (photo["marks"], photo["origin"], photo["is_from_detector"]) == (edited["marks"], "the model model", False)
    photo = client.edit_photo(photo, "recount")
    assert get_counted_boxes(photo) == [[10, 0, 15, 5], ADDED_BOX]
    assert photo["classes"] == [{"name": "rod", "count": 2}]


def test_edits_follow_a_renamed_file(edited, start_server):
    Path("photos/a.png").rename("photos/renamed.png")
    assert start_server("photos").open_photo("renamed.png")["marks"] == edited["marks"]


def test_a_copy_beside_an_edited_file_has_its_own_edits(edited, start_server):
    shutil.copy("photos/a.png", "photos/copy.png")
    client = start_server("photos")
    copy = client.open_photo("copy.png")
    assert (copy["count"], copy["state"], client.open_photo("a.png")["count"]) == (3, "predicted", 4)


def test_a_renamed_class_survives_undo_and_a_recount(client, edited):
    photo = client.edit_photo(client.edit_photo(edited, "undo"), "rename_class", class_name="pipe")
    assert client.edit_photo(photo, "redo")["classes"] == [{"name": "pipe", "count": 4}]
    assert client.edit_photo(client.open_photo("a.png"), "recount")["classes"] == [{"name": "pipe", "count": 4}]


def test_a_resized_file_keeps_its_marks_once_the_user_agrees(client, edited):
    Image.open("photos/a.png").resize((80, 60)).save("photos/a.png")
    assert client.edit_photo(edited, "confirm", 409)["code"] == "stale"
    photo = client.open_photo("a.png")
    assert photo["has_changed_file"]
    assert "file has changed" in client.edit_photo(photo, "confirm", 400)["error"]
    photo = client.edit_photo(photo, "keep_marks")
    assert not photo["has_changed_file"]
    assert get_counted_boxes(photo) == [[2 * value for value in box] for box in get_counted_boxes(edited)]


def test_the_edits_of_a_replaced_file_return_with_it(client, edited):
    write_image(Path("photos/a.png"), "another frame")
    photo = client.edit_photo(client.open_photo("a.png"), "discard")
    assert (photo["count"], photo["state"]) == (3, "predicted")
    write_image(Path("photos/a.png"))
    assert client.open_photo("a.png")["marks"] == edited["marks"]


def test_a_damaged_record_is_named_and_not_overwritten(client, edited):
    [path] = Path(".densecount/review").iterdir()
    path.write_text("{")
    assert path.name in client.open_photo("a.png", 400)["error"]
    client.edit_photo(edited, "undo", 409)
    assert path.read_text() == "{"


def test_examples_survive_a_restart_or_give_way_to_the_model_with_a_reason(start_server, monkeypatch):
    shapes = write_shape_photos(monkeypatch)
    write_photos()
    client, square = start_server("photos", model="model"), shapes["0.png"]["square"][0]
    photo = client.edit_photo(client.open_photo("0.png"), "add_box", box=[120, 120, 127, 127])
    photo = client.edit_photo(photo, "set_examples", boxes=[square], class_name="square")
    photo = client.edit_photo(photo, "set_examples", boxes=[square] * 2)
    assert photo["classes"] == [{"name": "square", "count": len(shapes["0.png"]["square"]) + 1}]
    assert start_server("photos", model="model").open_photo("2.png")["count"] == len(shapes["2.png"]["square"])

    def raise_error(*_):
        raise DensecountError("no weights")

    monkeypatch.setattr(EXAMPLE_LOADER, raise_error)
    client = start_server("photos", model="model")
    assert client.edit_photo(client.open_photo("2.png"), "remove", mark_id=0)["origin"] == "the model model"
    assert client.request_json("photos")["examples_error"] == "no weights"
