import json
from dataclasses import replace
from pathlib import Path

import pytest

from densecount.workflows.datasets import import_images
from densecount.workspace.index_file import load_index, save_index
from densecount.workspace.settings import Workspace
from tests.coco_samples import write_coco_directory, write_image
from tests.fixed_model import save_labelled_images, save_model


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace = Workspace(tmp_path)
    train = save_labelled_images(Path("train"), {1: ["bar"]})
    test = save_labelled_images(Path("test"), {2: ["bar"] * 3, 3: ["bar"] * 4})
    import_images(workspace, train, unlabelled=write_image(Path("plain/4.png")).parent, test=test)
    workspace.set_current_model(save_model(Path("model")))
    return workspace


def run_evaluation(run, *arguments):
    exit_code, stdout, stderr = run("eval", "--json", *arguments)
    assert exit_code == 0, stderr
    result = json.loads(stdout)
    assert all(warning in stderr for warning in result["warnings"])
    return result


@pytest.mark.parametrize("options", [[], ["--reference"]])
def test_scores_the_test_images(run, workspace, options):
    # The model detects 4 boxes per image and counts 3. By score: 6 true positives, 1 false, 1 true.
    precision = pytest.approx((86 + 15 * 7 / 8) / 1.01, abs=0.001)
    expected = dict.fromkeys(("AP", "AP50", "AP75", "AP300", "AP_uncapped"), precision)
    expected |= {"AR300": 100, "VOC07_mAP": 97.727, "MAE": 0.5, "RMSE": 0.707, "bias": -0.5, "exact": 50}
    expected |= {"photos": 2, "objects": 7, "error_percent": 14.286}
    metadata = {"sample": False, "model": str(workspace.root / "model"), "threshold": 0.5, "warnings": []}
    metadata |= {
        "trained_on": False,
        "left_out": {"trained_on": 0, "predicted": 0},
        "training_mean": 1,
        "guess_MAE": 2.5,
    }
    assert run_evaluation(run, *options) == expected | metadata | {"per_class": {"bar": expected}}


def test_the_tables_have_a_row_for_each_class(run):
    model = save_model(Path("two"), ("bar", "[red]pipe"), [0, 0, 1, 0])
    rows = [line.split() for line in run("eval", "--model", model)[1].splitlines()]
    assert ["[red]pipe", *"------"] in rows
    assert ["[red]pipe", "2", "0", "1.00", "-", "1.00", "+1.00", "0.0%"] in rows
    assert ["all", "classes", "2", "7", "0.50", "14.3%", "0.71", "-0.50", "50.0%"] in rows


def test_a_model_without_detections_scores_0(run):
    result = run_evaluation(run, "--model", save_model(Path("empty"), box_count=0))
    assert (result["AP"], result["MAE"]) == (0, 3.5)


@pytest.mark.parametrize("is_imported", [False, True])
def test_without_test_images_the_error_names_the_import_command(run, is_imported):
    if is_imported:
        import_images(Workspace(Path("other")), Path("train"))
    exit_code, stdout, stderr = run("-C", "other", "eval", "--model", "model")
    assert (exit_code, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert "no labelled test photos" in stderr
    assert "import --test DIR" in stderr


def test_labelled_images_need_no_workspace(run):
    exit_code, stdout, _ = run("-C", "other", "eval", "test", "--model", "model", "--json")
    assert (exit_code, json.loads(stdout)["objects"], Path("other").exists()) == (0, 7, False)


@pytest.mark.parametrize(("second_split", "object_count"), [("test", 2), ("valid", 3)])
def test_a_source_gives_its_test_split_or_else_every_labelled_image(run, second_split, object_count):
    save_labelled_images(Path("set/train"), {10: ["bar"]})
    save_labelled_images(Path("set", second_split), {11: ["bar"] * 2})
    result = run_evaluation(run, "set")
    assert (result["objects"], result["warnings"]) == (object_count, [])


def test_a_model_without_training_images_file_is_not_scored_on_the_workspaces_training_images(run):
    result = run_evaluation(run, save_labelled_images(Path("copies"), {number: ["bar"] for number in (1, 2, 4, 10)}))
    assert (result["photos"], result["trained_on"], result["left_out"]["trained_on"]) == (2, False, 2)
    assert result["warnings"] == ["the model trained on 2 of these 4 photos, which are not scored"]


@pytest.mark.parametrize("directory", ["set", "set/test"])
def test_detections_in_an_image_without_objects_are_errors(run, directory):
    save_labelled_images(Path(directory), {10: ["bar"] * 3, 11: []})
    write_image(Path(directory, "unlisted.png"))
    result = run_evaluation(run, "set")
    assert (result["photos"], result["MAE"], result["AP"] < 100) == (2, 1.5, True)
    assert result["warnings"] == ["photos with no labels, which are not scored: 1"]


def test_the_bundled_sample_is_flagged(run, workspace):
    save_index(replace(load_index(workspace.index_file), is_sample=True), workspace.index_file)
    assert "bundled sample" in run("eval")[2]
    assert run_evaluation(run)["sample"]
    assert run_evaluation(run, "test")["sample"]
    assert not run_evaluation(run, save_labelled_images(Path("mine"), {10: ["bar"]}))["sample"]


@pytest.mark.parametrize(
    ("corrupt_file", "arguments"),
    [
        (Path.unlink, []),
        (Path.unlink, ["test"]),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), []),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), ["test"]),
        (lambda path: write_image(path, "another photo"), []),
    ],
)
def test_a_damaged_test_image_stops_the_scoring(run, corrupt_file, arguments):
    corrupt_file(Path("test/3.png"))
    exit_code, stdout, stderr = run("eval", *arguments)
    assert (exit_code, stdout, len(stderr.splitlines())) == (1, "", 1)
    assert "3.png" in stderr


def test_single_classes_match_regardless_of_their_names(run):
    result = run_evaluation(run, save_labelled_images(Path("set"), {10: ["rebar"] * 3}))
    assert (result["per_class"]["rebar"]["AP"], result["warnings"]) == (100, [])


def test_classes_match_by_name_and_the_others_are_errors(run):
    model = save_model(Path("three"), ("pipe", "bar", "tag"), [0, 1, 2, 2])
    result = run_evaluation(run, save_labelled_images(Path("set"), {10: ["pipe", "bar", "log"]}), "--model", model)
    per_class = {name: (metrics["AP"], metrics["bias"]) for name, metrics in result["per_class"].items()}
    assert per_class == {"bar": (100, 0), "pipe": (100, 0), "log": (0, -1), "tag": (None, 1)}
    assert [warning.split()[-1] for warning in result["warnings"]] == ["log", "tag"]


def test_classes_with_no_name_in_common_are_refused(run):
    exit_code, _, stderr = run("eval", save_labelled_images(Path("set"), {10: ["log", "pipe"]}))
    assert exit_code == 2
    assert "(bar) and the labels' (log, pipe) share no name" in stderr


def test_the_report_is_self_contained_and_escapes_names(run):
    model = save_model(Path("marked"), ("<b>bar", "pipe"), [0, 0, 1, 0])
    directory = write_coco_directory(
        Path("set"), {"a&b'.png": [(0, 0, 5, 5, "<b>bar"), (9, 20, 5, 5, "pipe")]}, ("<b>bar", "pipe")
    )
    assert run("eval", directory, "--model", model, "--report", "r.html")[0] == 0
    page = Path("r.html").read_text("utf-8")
    assert "a&amp;b&#x27;.png: counted 3 of 2; 1 missed, 2 false" in page
    assert ("&lt;b&gt;bar" in page, "<b>bar" in page, "http" in page, page.count("<svg")) == (True, False, False, 2)


def test_count_prints_the_error_that_eval_measured(run):
    assert "off by" not in run("count", "test")[2]
    error = run_evaluation(run)["MAE"]
    assert f"off by {error:.1f}" in run("count", "test")[2]


POINT_WARNING = "photos with point labels, which are scored by count only, not by AP: 1"


@pytest.fixture
def point_directory():
    """Two points on the model's three counted boxes, and two where it detects nothing."""
    write_image(Path("points/a.png"), "points")
    Path("points/labels.csv").write_text("image,x,y\na.png,2,2\na.png,12,3\na.png,5,20\na.png,25,20\n")
    return Path("points")


@pytest.mark.parametrize("is_imported", [False, True])
def test_points_give_count_metrics_and_no_box_metrics(run, point_directory, is_imported):
    if is_imported:
        assert run("-C", "other", "import", "--test", point_directory)[0] == 0
    arguments = ["-C", "other", "eval", *([] if is_imported else [point_directory]), "--model", "model"]
    result = json.loads(run(*arguments, "--json")[1])
    assert (result["AP"], result["VOC07_mAP"], result["objects"], result["bias"]) == (None, None, 4, -1)
    assert POINT_WARNING in result["warnings"]
    exit_code, stdout, _ = run(*arguments, "--report", "r.html")
    assert (exit_code, "AP" in stdout, "-1.00" in stdout) == (0, False, True)
    page = Path("r.html").read_text("utf-8")
    assert "a.png: counted 3 of 4; 2 missed, 1 false" in page
    assert ("<th>AP" in page, page.count("<svg")) == (False, 1)


@pytest.mark.parametrize("csv_text", ["image,x,y,class\na.png,2,2,bar\n", "image,x,y\na.png,2,2\n"])
def test_points_among_boxed_images_change_only_the_count_metrics(run, point_directory, csv_text):
    expected_ap = run_evaluation(run)["AP"]
    Path("points/labels.csv").write_text(csv_text)
    assert run("import", "--test", point_directory)[0] == 0
    result = run_evaluation(run, "--report", "r.html")
    assert (result["AP"], result["photos"], result["objects"], result["MAE"]) == (expected_ap, 3, 8, 1)
    assert (result["warnings"], list(result["per_class"])) == ([POINT_WARNING], ["bar"])
    assert Path("r.html").read_text("utf-8").count("<svg") == 2


def test_plain_counts_score_the_total_of_all_classes_and_exclude_training_photos(run):
    for number in 7, 8, 9:
        write_image(Path(f"new/{number}.png"))
    Path("new/copy.png").write_bytes(Path("train/1.png").read_bytes())
    Path("new/counts.csv").write_text("image,count\n7.png,5\n8.png,0\ncopy.png,100\n")
    model = save_model(Path("two"), ("bar", "pipe"), [0, 0, 1, 0])
    result = run_evaluation(run, "new", "--counts", "new/counts.csv", "--model", model)
    assert [result[key] for key in ("AP", "MAE", "bias", "error_percent", "photos")] == [None, 2.5, 0.5, 100, 2]
    assert (
        result["left_out"]["trained_on"],
        "photos with no count, which are not scored: 1" in result["warnings"],
    ) == (1, True)
    assert not any("point" in warning for warning in result["warnings"])


def test_the_models_own_counts_are_refused_as_ground_truth(run):
    assert run("count", "test", "--csv", "own.csv")[0] == 0
    code, _, err = run("eval", "test", "--counts", "own.csv")
    assert (code, "has not been edited" in err) == (2, True)


def test_a_model_that_is_no_better_than_the_training_mean_gets_a_warning(run):
    for number in range(10, 16):
        write_image(Path(f"new/{number}.png"))
    Path("counts.csv").write_text("image,count\n10,1\n11,2\n12,1\n13,2\n14,1\n15,2\n")
    _, out, err = run("eval", "new", "--counts", "counts.csv")
    assert "Always guessing the training mean of 1.0 gives an MAE of 0.50 (33.3%)." in out
    assert "no better than" in err
