import csv
import io
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
import tifffile
from PIL import Image

from densecount.core.images import load_image
from densecount.inference.coverage import sort_by_coverage
from densecount.review.listing import PhotoList
from densecount.review.session import ReviewSession
from densecount.workspace.settings import Workspace
from tests.coco_samples import write_image
from tests.review.client import Client
from tests.review.samples import write_photos

ROOT = Path(__file__).parents[2]


@pytest.fixture
def client(start_server):
    write_photos("a.png", "b.png")
    return start_server("photos", model="model")


def read_csv_rows(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_requests_need_the_token_the_host_and_the_origin(client):
    port, photo_id = client.url.port, client.get_photo_id("a.png")
    assert client.url.hostname == "127.0.0.1"
    for path in "/", "/main.js", "/api/photos", f"{client.url.path[:-2]}/api/photos", "/%C3%A9/":
        response = client.send_request(path)
        assert response.status == 403
        assert client.url.path.encode() not in response.content
    for headers in {"Host": f"example.test:{port}"}, {"Origin": f"http://127.0.0.1:{port + 1}"}, {"Origin": "null"}:
        assert client.send_request("api/photos", headers=headers).status == 403
        assert client.send_request(f"api/photos/{photo_id}/edits", "{}", headers).status == 403
    page = client.send_request("", headers={"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"})
    assert (page.status, page.getheader("Set-Cookie")) == (200, None)
    assert page.getheader("Content-Security-Policy").startswith("default-src 'self'")


def test_the_browsers_launch_url_works_once(client):
    path = urlsplit(client.server.launch_url).path
    assert client.send_request(path).getheader("Location") == client.server.url
    assert client.send_request(path).status == 403


def test_only_the_given_photos_are_served(start_server):
    write_photos("a.png", "b.png")
    other_id = start_server("photos", model="model").get_photo_id("b.png")
    client = start_server("photos/a.png", model="model")
    for path in f"api/photos/{other_id}/thumbnail", "photos/b.png", "../routes.py", "%2e%2e/routes.py":
        assert client.send_request(path).status == 404


def test_invalid_edits_are_refused_and_change_nothing(client):
    photo = client.open_photo("a.png")
    for edit_type, fields in [
        ("add", {"point": [float("nan"), 1]}),
        ("add", {"point": [400, 1]}),
        ("remove", {"mark_id": 99}),
        ("set_class", {"mark_id": 0, "class_name": " "}),
        ("set_region", {"region": [[2, 2], [4, 4], [6, 6]]}),
        ("set_scale", {"scale": {"line": [[1, 1], [1, 1]], "length_mm": 5}}),
        ("undo", {}),
        ("unknown", {}),
    ]:
        assert client.edit_photo(photo, edit_type, 400, **fields)["error"]
    assert client.send_request(f"api/photos/{photo['id']}/edits", " " * 200_000).status == 413
    assert client.open_photo("a.png") == photo
    assert not Path(".densecount").exists()


def test_uploads_are_limited_validated_and_kept(start_server):
    write_photos()
    client, content = start_server(model="model"), write_image(Path("new.png")).read_bytes()
    assert client.request_json("photos")["photos"] == []
    assert client.send_request("api/photos?name=a.png", b"", {"Content-Length": "200000001"}).status == 413
    assert client.request_json("photos?name=a.png", b"text", 400)["error"].startswith("a.png: ")
    assert client.request_json("photos?name=a.html", content, 400)["error"].startswith("a.html: ")
    photo_id = client.request_json(f"photos?name={quote('../../up.png')}", content)["id"]
    [path] = Path().rglob("*up.png")
    assert path.parent.parent == Path(".densecount/dropped")
    assert [row["id"] for row in start_server(model="model").request_json("photos")["photos"]] == [photo_id]


@pytest.mark.parametrize("name", ["rotated.jpg", "turned.heic", "deep.tif"])
def test_tiles_show_what_the_model_sees(start_server, name):
    write_photos()
    gradient = np.add.outer(np.arange(40), 2 * np.arange(60))
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(gradient.astype(np.uint8)).save("rotated.jpg", exif=exif)
    tifffile.imwrite("deep.tif", (gradient * 9).astype(np.uint16))
    shutil.copy(ROOT / "tests" / "core" / "turned.heic", "turned.heic")
    client, expected = start_server(name, model="model"), load_image(Path(name))
    photo = client.open_photo(name)
    tile = Image.open(io.BytesIO(client.send_request(f"api/photos/{photo['id']}/tiles/0/0/0").content))
    assert list(tile.size) == photo["size"] == [expected.shape[1], expected.shape[0]]
    assert not tile.getexif()
    assert np.abs(np.asarray(tile, int) - expected).mean() < 3


def test_downloads_hold_the_corrected_counts_and_no_formula(start_server):
    write_photos("=a.png", "b.png")
    Path("photos/damaged.png").write_text("text")
    client = start_server("photos", model="model")
    photo = client.edit_photo(client.open_photo("=a.png"), "add_box", box=[10, 10, 18, 18], class_name="@pipe")
    client.edit_photo(photo, "set_scale", scale={"line": [[0, 0], [6, 8]], "length_mm": 25})
    assert client.open_photo("damaged.png", 400)["error"].startswith("damaged.png: ")
    rows = read_csv_rows(client.send_request("api/counts.csv"))
    assert [(row["photo"], row["count"], row["'@pipe count"], row["state"], bool(row["error"])) for row in rows] == [
        ("'=a.png", "4", "1", "edited", False),
        ("b.png", "3", "0", "predicted", False),
        ("damaged.png", "", "", "error", True),
    ]
    rows = read_csv_rows(client.send_request(f"api/photos/{photo['id']}/objects.csv"))
    added = next(row for row in rows if row["class"] == "'@pipe")
    assert (len(rows), added["size_mm"], int(added["number"])) == (4, "20.0", photo["marks"][-1]["number"])


def test_the_list_is_counted_and_ordered_for_labelling(start_server):
    write_photos(*(f"{index}.png" for index in range(6)))
    client, deadline = start_server("photos", model="model"), time.monotonic() + 60
    while any(row["count"] != 3 for row in client.request_json("photos")["photos"]):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    names = [row["name"] for row in client.request_json("photos")["photos"]]
    first, *others = sorted(Path("photos").iterdir())
    assert names == [path.name for path in (first, *sort_by_coverage(others, [first]))] != sorted(names)


def test_a_restart_lists_the_saved_marks_before_it_counts(start_server, monkeypatch):
    write_photos("a.png", "b.png", "c.png")
    client, loaded_names, load_photo = start_server("photos", model="model"), [], ReviewSession.load_photo
    client.edit_photo(client.open_photo("c.png"), "confirm")
    session = ReviewSession(Workspace(Path()), [Path("photos")], Path("model"))
    monkeypatch.setattr(
        session, "load_photo", lambda photo: loaded_names.append(photo.name) or load_photo(session, photo)
    )
    photo_list, deadline = PhotoList(session), time.monotonic() + 60
    with photo_list.count_in_background():
        while any(row["state"] == "pending" for row in photo_list.get_rows()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert loaded_names == ["c.png", "a.png", "b.png"]
    assert photo_list.get_rows()[-1]["name"] == "c.png"


def test_a_busy_port_a_missing_model_and_a_missing_photo_each_get_one_line(run):
    write_photos("a.png")
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        for arguments, expected in [
            (["photos", "--model", "model", "--port", port], f"port {port} is in use"),
            (["photos", "--model", "missing"], "missing is not a saved model"),
            (["missing.jpg"], "missing.jpg does not exist"),
        ]:
            exit_code, stdout, stderr = run("review", *arguments, "--no-browser")
            assert (exit_code, stdout, stderr.count("\n"), expected in stderr) == (2, "", 1, True), stderr


def test_a_killed_server_loses_no_acknowledged_edit(start_server, monkeypatch):
    write_photos("a.png")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-m", "densecount", "review", "photos", "--model", "model", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            client = Client(process.stdout.readline().strip())
            edited = client.edit_photo(client.open_photo("a.png"), "add", point=[20, 20])
        finally:
            process.kill()
        assert client.url.path.strip("/") not in process.stderr.read()
    client = start_server("photos", model="model")
    photo = client.open_photo("a.png")
    assert (photo["count"], photo["marks"]) == (4, edited["marks"])
    assert client.edit_photo(photo, "undo")["count"] == 3
