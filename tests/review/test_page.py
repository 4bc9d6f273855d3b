"""The page in a real browser."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from densecount.inference.card import ModelCard
from densecount.workflows.datasets import load_training_data
from densecount.workspace.settings import Workspace
from tests.coco_samples import get_sorted_names, write_image
from tests.review.colour_model import write_shape_photos
from tests.review.samples import find_entry, get_counted_boxes, write_photos
from tests.shapes import CLASSES, TINY_OVERRIDES, build_set_options

MARKUP = "<img src=x onerror=fail()>"
DROP_FILE = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def client(start_server):
    write_photos("a.png", "b.png")
    return start_server("photos", model="model")


def test_correcting_measuring_and_downloading(client, open_page):
    driver = open_page(client)
    driver.expect_count(3)
    driver.press_keys("n")
    assert driver.read_scene("selectedMark.id") == client.open_photo("a.png")["uncertain_ids"][0]
    driver.press_keys("y")
    driver.expect_text("#step", "Nothing in doubt")
    driver.press_keys("f")
    driver.click_point(12.5, 2.5)
    driver.expect_count(2)
    assert [change["id"] for change in driver.read_scene("changes")] == [1]
    driver.click_point(10, 20)
    driver.click_point(30, 20)
    driver.press_keys("Control+z", "Control+z", "Control+Shift+z")
    driver.wait_until_saved()
    driver.expect_count(3)
    driver.page.mouse.move(*driver.convert_point((10, 20)))
    driver.drag_pointer((12.5, 22.5), (15.5, 25.5))
    driver.wait_until_saved()
    assert get_counted_boxes(client.open_photo("a.png"))[1] == pytest.approx([7.5, 17.5, 15.5, 25.5], abs=0.2)

    driver.press_keys("b")
    driver.click_point(10, 20)
    driver.create_class(MARKUP)
    driver.expect_text("#classes", f"{MARKUP}: 1")
    driver.press_keys("s")
    driver.drag_pointer((5, 10), (25, 10))
    driver.answer_prompt("200")
    driver.expect_text("#histogram-axis", "median 50")
    driver.press_keys("r")
    for corner in (1, 1), (18, 1), (18, 28), (1, 28), (1, 1):
        driver.click_point(*corner)
    driver.expect_count(2)

    driver.page.reload()
    driver.expect_count(2)
    rows = driver.download_file("#download-counts").path().read_text("utf-8-sig").splitlines()
    assert [row.split(",")[:2] for row in rows] == [["photo", "count"], ["a.png", "2"], ["b.png", "3"]]
    picture = driver.download_file("#download-picture")
    assert (picture.suggested_filename, Image.open(picture.path()).format) == ("a.counted.jpg", "JPEG")
    assert client.url.path not in picture.url


def test_a_stale_tab_and_a_stopped_server_report_the_unsaved_edit(client, open_page):
    driver = open_page(client)
    driver.expect_count(3)
    client.edit_photo(client.open_photo("a.png"), "add", point=[20, 20])
    driver.click_point(2.5, 2.5)
    driver.expect_text("#notices", "was not saved: this photo, its labels or the model changed in another tab")
    driver.expect_count(4)
    client.server.stop_serving()
    driver.expect_text("#notices", "The server does not answer")
    driver.click_point(2.5, 2.5)
    driver.expect_text("#notices", "was not saved: The server does not answer")
    driver.expect_count(4)


def test_dropping_tapping_and_pinching_at_phone_width(start_server, open_page):
    write_photos()
    driver = open_page(start_server(model="model"), viewport={"width": 360, "height": 740}, has_touch=True)
    driver.expect_text("#placeholder", "No photos yet")
    driver.page.evaluate(DROP_FILE, [f"{MARKUP}.png", [1, 2, 3]])
    driver.expect_text("#notices", "Not added")
    driver.page.evaluate(DROP_FILE, ["dropped.png", list(write_image(Path("new.png")).read_bytes())])
    driver.expect_count(3)
    driver.page.touchscreen.tap(*driver.convert_point((20, 20)))
    driver.expect_count(4)

    scale, (x, y) = driver.read_scene("viewport.scale"), driver.convert_point((20, 15))
    devtools = driver.page.context.new_cdp_session(driver.page)
    for event_type, offsets in ("touchStart", (-80, 80)), ("touchMove", (-60, 60)), ("touchEnd", ()):
        points = [{"id": index, "x": x + offset, "y": y} for index, offset in enumerate(offsets)]
        devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    assert driver.read_scene("viewport.scale") == pytest.approx(0.75 * scale)

    driver.page.get_by_role("button", name="Rename").tap()
    driver.answer_prompt("pipe")
    driver.expect_text("#classes", "pipe: 4")
    driver.page.evaluate("scrollTo(0, 0)")
    assert driver.page.locator("#save-status").evaluate("(status) => status.scrollWidth <= status.clientWidth")
    assert driver.page.evaluate("document.documentElement.scrollWidth") == 360
    expect(driver.page.locator("#confirm")).to_be_in_viewport(ratio=1)
    driver.page.tap("#confirm")
    driver.expect_text("#photo-state", "confirmed")
    assert len(find_entry("dropped.png").labels) == 4


def test_examples_and_corrections_become_labels_that_train_a_model(start_server, open_page, run, monkeypatch):
    shapes = write_shape_photos(monkeypatch)
    # The starter counts packed discs, and the page offers examples only if the model does not fit.
    monkeypatch.setattr("densecount.inference.out_of_distribution.STRICT_MIN_MEDIAN_LEVEL", 2)
    driver, (discs, squares) = open_page(start_server("photos")), shapes["0.png"].values()
    driver.create_class("disc")
    driver.page.get_by_text("Draw examples").click()
    for box in discs[:2]:
        driver.drag_pointer(box[:2], box[2:])
    driver.expect_text("#origin", "2 examples in 0.png")
    driver.expect_count(len(discs))
    driver.create_class("square")
    driver.press_keys("a")
    driver.click_point(*np.reshape(squares[0], (2, 2)).mean(0))
    driver.press_keys("c")
    driver.expect_text("#photo-state", "confirmed")
    driver.open_photo("2.png")
    driver.expect_count(len(shapes["2.png"]["disc"]))
    driver.press_keys("c")
    driver.expect_text("#list-summary", "3 photos, 2 confirmed")
    assert len(find_entry("0.png").labels) == len(discs) + 1
    assert get_sorted_names(load_training_data(Workspace(Path())).unlabelled) == ["1.png"]

    exit_code, _, stderr = run("train-ssl", "--steps", 4, "--recipe", "dense", *build_set_options(*TINY_OVERRIDES))
    assert exit_code == 0, stderr
    model = max(Path("runs").glob("*/model"))
    card = ModelCard.read_file(model)
    assert (set(card.classes), card.training.stage, card.training.labelled) == (set(CLASSES), "ssl", 2)
    Workspace(Path()).set_current_model(model)  # four steps may not beat the starter
    driver.open_photo("1.png")
    driver.expect_text("#origin", "The model runs/")
