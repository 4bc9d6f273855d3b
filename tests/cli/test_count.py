import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from densecount.inference.result import SMALL_OBJECTS_WARNING, WIDE_RANGE_WARNING
from densecount.workflows.datasets import read_labelled_dataset
from densecount.workspace.settings import Workspace
from tests.coco_samples import IMAGE_SIZE, write_image
from tests.fixed_model import BOXES, save_model


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Workspace(tmp_path).set_current_model(save_model(tmp_path / "model"))
    write_image(tmp_path / "a.jpg")


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_one_image_gives_one_line_and_names_the_model(run, tmp_path):
    exit_code, stdout, stderr = run("count", write_image(Path("a.jpg"), size=(400, 300)))
    assert exit_code == 0
    assert stdout.splitlines() == [
        "a.jpg: 3 objects, 1 doubtful, range 3-6",
        "  the frame cuts through the objects: more may lie outside the photo",
        f"  warning: {WIDE_RANGE_WARNING}",
    ]
    assert str(tmp_path / "model") in stderr


def test_json_has_boxes_in_pixels_of_the_full_image(run, tmp_path):
    write_image(Path("big.png"), size=(2 * IMAGE_SIZE[0], 2 * IMAGE_SIZE[1]))
    assert json.loads(run("count", "big.png", "--json")[1]) == {
        "image": "big.png",
        "count": 3,
        "per_class": {"bar": 3},
        "doubtful": 1,
        "warnings": [WIDE_RANGE_WARNING],
        "range": [3, 6],
        "truncated": True,
        "bundles": [3],
        "model": str(tmp_path / "model"),
        "boxes": [[2 * value for value in box] for box in BOXES[:3]],
        "scores": [0.9, 0.8, 0.55],
        "labels": ["bar"] * 3,
    }


def test_files_and_directories_keep_their_order(run):
    image_paths = [write_image(Path(name)) for name in ("z.jpg", "yard/a.png", "yard/deep/b.JPG")]
    rows = parse_json_lines(run("count", "z.jpg", "yard", "a.jpg", "--json")[1])
    assert [Path(row["image"]) for row in rows] == [*image_paths, Path("a.jpg")]


def test_many_images_give_rows_and_a_total_for_each_class(run):
    save_model(Path("two"), ("bar", "pipe"), [0, 1, 1, 0])
    stdout = run("count", "a.jpg", write_image(Path("[red]b.jpg")), "--model", "two")[1]
    assert stdout.count(f"warning: {SMALL_OBJECTS_WARNING}") == 2
    assert [line for line in stdout.splitlines() if "warning" not in line and "frame" not in line] == [
        "  count        range  doubtful  photo",
        "      3          3-6         1  a.jpg (bar: 1, pipe: 2)",
        "      3          3-6         1  [red]b.jpg (bar: 1, pipe: 2)",
        "      6         6-12         2  total of 2 photos (bar: 2, pipe: 4)",
    ]


def test_each_bad_input_gets_a_row_and_the_rest_are_counted(run):
    Path("cut.jpg").write_bytes(Path("a.jpg").read_bytes()[:-200])
    Path("empty").mkdir()
    inputs = ["cut.jpg", "gone.jpg", "empty", "x" * 300, "a.jpg"]
    exit_code, stdout, _ = run("count", *inputs, "--json")
    rows = parse_json_lines(stdout)
    assert (exit_code, [row["image"] for row in rows]) == (1, inputs)
    assert rows[0] == {"image": "cut.jpg", "error": "the file is cut short"}
    assert [row.get("count") for row in rows] == [None, None, None, None, 3]
    exit_code, stdout, stderr = run("count", *inputs)
    assert (exit_code, stdout.count("  error  ")) == (1, 4)
    assert stdout.splitlines()[-1].split() == ["3", "3-6", "1", "total", "of", "1", "photo"]
    assert "4 of 5" in stderr


def test_one_missing_image_is_a_one_line_error(run):
    exit_code, stdout, stderr = run("count", "gone.jpg")
    assert (exit_code, stdout) == (1, "")
    assert stderr.splitlines()[-1] == "Error: gone.jpg: there is no such file; check the path"


@pytest.mark.parametrize(("threshold", "expected"), [(0, (4, 0)), (0.15, (4, 1)), (0.75, (2, 1)), (1, (0, 0))])
def test_the_threshold_moves_the_count_and_the_doubtful_count(run, threshold, expected):
    row = json.loads(run("count", "a.jpg", "--json", "--threshold", threshold)[1])
    assert (row["count"], row["doubtful"]) == expected


@pytest.mark.parametrize("threshold", ["-0.1", "1.5", "nan", "inf"])
def test_a_bad_threshold_is_a_one_line_usage_error(run, threshold):
    exit_code, stdout, stderr = run("count", "a.jpg", "--threshold", threshold)
    assert (exit_code, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert "from 0 to 1" in stderr


def test_counting_imports_no_training_or_evaluation_library():
    command = [sys.executable, "-X", "importtime", "-m", "densecount", "count", "a.jpg"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"torch", "timm", "onnx", "cv2", "hotcoco", "pycocotools"}


def test_patterns_are_expanded_and_no_image_is_counted_twice(run):
    image_paths = [write_image(Path(name)) for name in ("yard/a[1].png", "yard/b.png", "yard/deep/c.png")]
    rows = parse_json_lines(run("count", image_paths[0], "yard/**/*.png", "yard", "*.bmp", "--json")[1])
    assert [(Path(row["image"]), row.get("count")) for row in rows] == [
        *((path, 3) for path in image_paths),
        (Path("*.bmp"), None),
    ]


@pytest.mark.parametrize(
    ("inputs", "expected", "exit_code"), [(["a.jpg"], 3, 0), (["a.jpg"], 4, 3), (["a.jpg", "no"], 4, 1)]
)
def test_expect_sets_the_exit_code(run, inputs, expected, exit_code):
    assert run("count", *inputs, "--expect", expected)[0] == exit_code


@pytest.mark.parametrize(("region", "expected"), [("30,10,8,0", 2), ("0,0 17,0 0,30", 2), ("0,20,40,30", 0)])
def test_a_region_is_a_box_or_a_polygon(run, region, expected):
    assert json.loads(run("count", "a.jpg", "--json", "--region", region)[1])["count"] == expected


@pytest.mark.parametrize(
    ("region", "exit_code"), [("1,2,3", 2), ("a,b,c,d", 2), ("5,5,5,9", 2), ("0,0,.5,.5", 2), ("50,0,90,9", 1)]
)
def test_a_region_that_is_invalid_or_outside_the_image_is_an_error_and_not_a_count_of_0(run, region, exit_code):
    assert run("count", "a.jpg", "--region", region)[:2] == (exit_code, "")


def test_the_csv_file_has_a_column_for_each_class_and_no_formulas(run):
    save_model(Path("two"), ("+bar", "труба"), [0, 1, 1, 0])
    run("count", write_image(Path("=1+1.png"), size=(400, 300)), "@gone.jpg", "--model", "two", "--csv", "out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert list(csv.reader(Path("out.csv").read_text("utf-8-sig").splitlines())) == [
        [
            "photo",
            "count",
            "'+bar count",
            "труба count",
            "doubtful",
            "warnings",
            "error",
            "range low",
            "range high",
            "truncated",
        ],
        ["'=1+1.png", "3", "1", "2", "1", WIDE_RANGE_WARNING, "", "3", "6", "yes"],
        ["'@gone.jpg", "", "", "", "", "", "there is no such file; check the path", "", "", ""],
    ]


def test_overlays_never_overwrite_an_input_or_another_images_overlay(run):
    image_paths = [write_image(Path(name), name) for name in ("x/p.jpg", "y/p.jpg", "y/P.png", "x/p.counted.jpg")]
    original_contents = [path.read_bytes() for path in image_paths]

    def save_overlays(*inputs):
        return [
            Path(row["picture"]).name for row in parse_json_lines(run("count", *inputs, "--annotate", "x", "--json")[1])
        ]

    assert save_overlays("x") == save_overlays("x") == ["p-2.counted.jpg"]
    assert save_overlays("y") == ["P.counted.jpg", "p-3.counted.jpg"]
    assert run("count", image_paths[0], "--csv", image_paths[1])[0] == 2
    assert [path.read_bytes() for path in image_paths] == original_contents


@pytest.mark.parametrize("label_format", ["coco", "yolo", "voc"])
def test_saved_labels_import_again(run, label_format):
    image_paths = [write_image(Path(name), name) for name in ("x/p.jpg", "y/p.jpg")]
    assert run("count", *image_paths, "--save-labels", "drafts", "--format", label_format)[0] == 0
    assert [image.labels.boxes.round().tolist() for image in read_labelled_dataset(Path("drafts")).labelled] == [
        BOXES[:3]
    ] * 2
    assert run("count", *image_paths, "--save-labels", "drafts")[0] == 2


def test_a_csv_file_overwrites_only_an_earlier_output(run):
    Path("labels.csv").write_text("ID,Detection\n")
    assert [run("count", "a.jpg", "--csv", name)[0] for name in ("counts.csv", "counts.csv", "labels.csv")] == [0, 0, 2]
    assert Path("labels.csv").read_text() == "ID,Detection\n"


def test_an_image_in_a_format_that_cannot_be_read_gets_an_error_row(run):
    write_image(Path("yard/a.jpg"))
    for name in "a.dng", "b.avif":
        Path("yard", name).write_bytes(b"x")
    exit_code, stdout, _ = run("count", "yard", "--json")
    assert (exit_code, [(Path(row["image"]).name, "error" in row) for row in parse_json_lines(stdout)]) == (
        1,
        [("a.jpg", False), ("b.avif", True)],
    )
