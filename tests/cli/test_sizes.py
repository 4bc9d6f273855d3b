import csv
import json
from pathlib import Path

import pytest

from densecount.core.detections import Detections
from densecount.inference.multiscale import Prediction
from densecount.inference.predictor import Predictor
from densecount.workspace.settings import Workspace
from tests.coco_samples import write_image
from tests.fixed_model import save_model

# By descending score, which is the reverse of the reading order. The sizes are 12, 6 and 10.
DETECTIONS = Detections.from_arrays([(5, 20, 23, 28), (20, 1, 26, 7), (2, 0, 12, 10)], [0.9, 0.8, 0.7], [0, 1, 0])


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    Workspace(tmp_path).set_current_model(save_model(tmp_path / "model", ("bar", "=pipe")))
    write_image(tmp_path / "a.jpg")
    monkeypatch.setattr(Predictor, "predict_image", lambda *_, **__: Prediction(DETECTIONS))


def read_rows(path="objects.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_objects_are_numbered_in_reading_order_with_their_sizes(run):
    exit_code, stdout, _ = run("count", "a.jpg", "--objects-csv", "objects.csv", "--mm-per-pixel", 0.0005)
    assert (exit_code, "median size 0.005 mm, from 0.003 to 0.006" in stdout) == (0, True)
    assert read_rows() == [
        ["image", "number", "class", "score", "x", "y", "width", "height", "size", "size_mm"],
        ["a.jpg", "1", "bar", "0.7", "2.0", "0.0", "10.0", "10.0", "10.0", "0.005"],
        ["a.jpg", "2", "'=pipe", "0.8", "20.0", "1.0", "6.0", "6.0", "6.0", "0.003"],
        ["a.jpg", "3", "bar", "0.9", "5.0", "20.0", "18.0", "8.0", "12.0", "0.006"],
    ]


def test_min_size_applies_to_every_output(run):
    options = "--min-size", 10, "--mm-per-pixel", 2, "--objects-csv", "objects.csv", "--json"
    result = json.loads(run("count", "a.jpg", *options)[1])
    assert (result["count"], result["sizes_mm"], len(read_rows()[1:])) == (2, [24, 20], 2)


def test_a_photo_without_objects_gives_only_the_header(run):
    assert run("count", "a.jpg", "--min-size", 99, "--objects-csv", "objects.csv", "--mm-per-pixel", 1)[0] == 0
    assert len(read_rows()) == 1


def test_the_objects_csv_survives_a_failed_input_and_an_edit(run):
    run("count", "a.jpg", "--objects-csv", "objects.csv")
    rows = read_rows()
    assert rows[0][-1] == "size"
    assert (run("count", "missing.jpg", "--objects-csv", "objects.csv")[0], read_rows()) == (1, rows)
    Path("objects.csv").write_text("edited")
    assert (run("count", "a.jpg", "--objects-csv", "objects.csv")[0], read_rows()) == (2, [["edited"]])


def test_the_objects_csv_is_not_imported_as_labels(run):
    run("count", write_image(Path("yard/b.jpg")), "--objects-csv", "yard/objects.csv")
    run("import", "--unlabelled", "yard")
    expected = run("info", "--json")[1]
    run("import", "yard")
    assert run("info", "--json")[1] == expected


@pytest.mark.parametrize(
    "options",
    [
        *(("--mm-per-pixel", value) for value in ("0", "-1", "nan", "inf")),
        *(("--min-size", value) for value in ("-1", "nan")),
        ("--csv", "same.csv", "--objects-csv", "./same.csv"),
        ("--save-labels", "drafts", "--objects-csv", "drafts/objects.csv"),
    ],
)
def test_invalid_options_are_refused_before_counting(run, options):
    assert run("count", "a.jpg", *options)[:2] == (2, "")
