import csv
import json
import re
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY

import pytest

from densecount.engine.training.timing import StageTiming
from densecount.inference.card import ModelCard
from densecount.recipes.grid import list_shipped_grids, load_grid
from densecount.recipes.loading import list_shipped_recipes, load_recipe
from densecount.workflows.comparison import command as comparison_command
from densecount.workflows.comparison import estimates
from densecount.workspace.settings import Workspace
from tests.engine.toys import SETTINGS
from tests.shapes import TINY_OVERRIDES, build_set_options, write_shapes


def get_toy_overrides(name):
    recipe = load_recipe(name)
    overrides = [f"detector.{key}={value}" for key, value in SETTINGS[recipe.detector.kind].items()]
    if recipe.feed.kind == "whole" and recipe.detector.kind != "ssd":
        overrides.append("feed.resize.short=100")
    return build_set_options(*overrides, "detector.weights=none", "pretrain.batch=1", "ssl.batch=2", "packed=false")


@pytest.fixture
def imported(run):
    labelled, test = write_shapes(Path("photos"), range(2)), write_shapes(Path("test"), [9])
    assert run("import", labelled, "--test", test)[0] == 0


# test_large_network.py covers the two others.
@pytest.mark.parametrize("name", sorted(set(list_shipped_recipes()) - {"large", "distil"}))
def test_every_recipe_trains_saves_reloads_and_counts(run, imported, name):
    run("split", "--ratio", 0.5)
    code, _, err = run("train-ssl", "--recipe", name, "--steps", 2, *get_toy_overrides(name))
    assert code == 0, err
    training = ModelCard.read_file(Workspace(Path()).get_current_model()).training
    assert (training.recipe["name"], training.stage) == (name, "ssl")
    assert json.loads(run("count", "test", "--json", "--threshold", 0)[1])["count"] > 0


@pytest.mark.parametrize(("overrides", "unlabelled"), [((), 2), (["ssl.unlabelled_share=0"], 0)])
def test_with_every_label_the_labelled_images_also_serve_as_unlabelled(run, imported, overrides, unlabelled):
    run(
        "train-ssl",
        "--recipe",
        "csd-faster-rcnn",
        "--steps",
        1,
        *get_toy_overrides("csd-faster-rcnn"),
        *build_set_options(*overrides),
    )
    training = ModelCard.read_file(Workspace(Path()).get_current_model()).training
    assert training.unlabelled == unlabelled
    assert "flip box" in training.history[0]


@pytest.mark.parametrize(
    ("name", "overrides", "cause"),
    [
        ("retinanet-r50", ["ssl.method={kind: dual_consistency, iou_consistency: false}"], "needs an RPN"),
        ("csd", ["feed.resize.side=200"], "takes squares"),
        ("csd", ["feed.augment=[{Flop: {}}]"], "Flop is not an albumentations"),
        ("sess", ["ssl.method.student_augment=[{Affine: {}}]"], "not an albumentations ImageOnly"),
        ("retinanet-r101", ["detector.weights=coco"], "detector.weights=imagenet"),
    ],
)
def test_an_unsupported_combination_is_rejected_before_training(run, imported, name, overrides, cause):
    code, _, err = run("train-ssl", "--recipe", name, *get_toy_overrides(name), *build_set_options(*overrides))
    assert (code, cause in err.splitlines()[-1], "%" in err) == (2, True, False)


def test_recipes_are_listed_and_a_printed_one_loads(run):
    listed = run("recipes")[1].split()
    assert all(name in listed for name in list_shipped_recipes() + list_shipped_grids())
    Path("csd.yaml").write_text(run("recipes", "csd")[1])
    assert load_recipe("csd.yaml") == load_recipe("csd")


@pytest.mark.parametrize("name", list_shipped_grids())
def test_a_printed_grid_loads(run, name):
    Path(f"{name}.yaml").write_text(run("recipes", name)[1], encoding="utf-8")
    assert load_grid(f"{name}.yaml")[0] == load_grid(name)[0]


@pytest.mark.parametrize("name", list_shipped_grids())
def test_every_row_of_a_shipped_grid_has_valid_settings(name):
    from densecount.engine.components import resolve_component
    from densecount.engine.methods.kinds import METHODS

    rows = [row for row in load_grid(name)[0].rows if row.recipe]
    methods = [resolve_component(METHODS, load_recipe(row.recipe, row.set).ssl.method, "ssl.method") for row in rows]
    assert len({(row.recipe, repr(method.args)) for row, method in zip(rows, methods, strict=True)}) == len(rows)


GRID = """
metrics: [AP, MAE]
seeds: [0, 1]
data:
  half: {ratio: 0.5}
  named: {labelled: [photos], unlabelled: [more], test: test}
rows:
  - {name: =labels|only, recipe: dense, set: [ssl.method.kind=supervised], published: {half: [12.5, 3]}}
  - {name: teacher, recipe: dense}
  - {name: theirs, published: {named: [40, 1]}}
"""


def read_table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_compare_saves_its_table_and_resumes(run, imported):
    Path("grid.yaml").write_text(GRID)
    command = "compare", "grid.yaml", "--steps", 3, *build_set_options(*TINY_OVERRIDES)
    assert "--source more=PATH" in run(*command)[2]
    command += "--source", f"more={write_shapes(Path('elsewhere'), [20])}"
    assert run(*command, "--data", "half", "--seed", 0)[2].count("seed 0: ") == 3  # one pretraining serves both rows
    code, out, err = run(*command)
    assert (code, "half, seed 0" in err, "half, seed 1" in err) == (0, False, True)
    assert out == Path("compare/grid.md").read_text("utf-8") == run(*command)[1]
    assert "Runs: 12, with 9 to train.\nThey should take about" in err
    assert "- half: photos, with 1 labelled, 1 unlabelled and 1 test photos" in out
    assert "- named: photos + more, with 2 labelled, 1 unlabelled and 1 test photos" in out
    columns = "method", "AP published", "seeds", "steps", "scored", "labelled", "unlabelled", "dataset"
    assert [tuple(row[column] for column in columns) for row in read_table("compare/grid.csv")] == [
        ("Pretrained", "", "2", "2", "teacher", "1", "0", "photos"),
        ("'=labels|only", "12.5", "2", "3", "student", "1", "0", "photos"),
        ("teacher", "", "2", "3", "teacher", "1", ANY, "photos"),
        ("Pretrained", "", "2", "2", "teacher", "2", "0", "photos + more"),
        ("Supervised", "", "2", "3", "teacher", "2", "0", "photos + more"),
        ("teacher", "", "2", "3", "teacher", "2", ANY, "photos + more"),
        ("theirs", "40.0", "0", "", "", "", "", ""),
    ]
    assert Workspace(Path()).get_current_model() is None


def test_compare_scores_a_cached_run_of_release_0_1_again(run, imported):
    grid = (
        "baselines: false\nmetrics: [AP]\nseeds: [0]\ndata: {all: {ratio: 1}}\nrows: [{name: teacher, recipe: dense}]"
    )
    Path("grid.yaml").write_text(grid)
    command = "compare", "grid.yaml", "--steps", 3, *build_set_options(*TINY_OVERRIDES)
    expected_table = run(*command)[1]
    [path] = Path("compare").rglob("scores.json")
    expected = json.loads(path.read_bytes())
    path.write_text(json.dumps({key: expected[key] for key in expected.keys() - {"AP300"}} | {"AP": -1}))
    code, out, err = run(*command)
    assert (code, out, "seed 0: " in err) == (0, expected_table, False)
    assert json.loads(path.read_bytes()) == expected


def test_minutes_give_equal_steps_to_rows_of_different_speeds_and_a_late_seed_is_resumed(run, imported, monkeypatch):
    def get_timing(_, stage):
        return StageTiming({"supervised": 40, "pseudo_boxes": 120}[stage.config.method.kind], 10, 0)

    clock_readings = iter([0, 0])  # the start and the second run. Every later reading is past the deadline
    late_clock = SimpleNamespace(monotonic=lambda: time.monotonic() + next(clock_readings, 10**5))
    monkeypatch.setattr(estimates, "measure_stage_timing", get_timing)
    Path("grid.yaml").write_text("metrics: [AP]\nseeds: [0, 1]\nrows: [{name: teacher, recipe: dense}]")
    command = "compare", "grid.yaml", *build_set_options(*TINY_OVERRIDES, "pretrain_share=0.75")
    assert "--minutes is too short" in run(*command, "--minutes", 1)[2]
    # A step costs 2 x (0.75 x 40 + 0.25 x 40 + 0.25 x 120) = 140 s, and 0.8 x 900 - 6 x 10 s hold 4 of them.
    with monkeypatch.context() as patch:
        patch.setattr(comparison_command, "time", late_clock)
        assert re.search(r"(?s)each run 4 steps.*no time for seed 1", run(*command, "--minutes", 15)[2])
    assert [row["seeds"] for row in read_table("compare/grid.csv")] == ["1"] * 3
    monkeypatch.setattr(estimates, "measure_stage_timing", lambda *_: StageTiming(1, 1, 0))
    assert "seed 0: " not in run(*command, "--minutes", 15)[2]
    rows = [(row["method"], row["seeds"], row["steps"]) for row in read_table("compare/grid.csv")]
    assert rows == [("Pretrained", "2", "3"), ("Supervised", "2", "4"), ("teacher", "2", "4")]
