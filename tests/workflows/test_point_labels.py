from pathlib import Path

import numpy as np
import pytest

from densecount.core.boxes import compute_centres, compute_pairwise_iou
from densecount.core.dataset import Labels
from densecount.core.point_boxes import estimate_point_boxes
from densecount.core.reporting import Reporter
from densecount.errors import EncoderUnavailableError
from densecount.inference.card import ModelCard
from densecount.rendering import render_scene
from densecount.rendering.sets import save_scene
from densecount.workflows import datasets, point_labels
from densecount.workspace.label_ratio import LabelRatio
from densecount.workspace.settings import Workspace
from tests.shapes import TINY_OVERRIDES, build_set_options, draw_shapes, write_shapes


def write_shape_points(directory, seeds):
    directory.mkdir()
    lines = ["image,x,y,class"]
    for seed in seeds:
        image, rows = draw_shapes(seed)
        image.save(directory / f"{seed}.png")
        lines += [f"{seed}.png,{x + width / 2},{y + height / 2},marked" for x, y, width, height, _ in rows]
    (directory / "points.csv").write_text("\n".join(lines))
    return directory


def get_data(split=None):
    return point_labels.get_training_data_with_points(datasets.open_index(Workspace(Path())), split, "cpu", Reporter())


@pytest.fixture
def offline(monkeypatch):
    def raise_unavailable(*_):
        raise EncoderUnavailableError("The encoder is not cached.")

    monkeypatch.setattr(point_labels, "LargeDetector", raise_unavailable)
    monkeypatch.setattr(point_labels, "MIN_STARTER_RECALL", 2)


def test_the_starter_model_recovers_the_boxes_of_bars(run):
    Path("photos").mkdir()
    labels = save_scene(render_scene(3, "bars", (384, 288), is_natural=True), Path("photos/0.jpg")).labels.objects
    rows = [f"0.jpg,{x},{y}" for x, y in compute_centres(labels.boxes) + 2]
    Path("photos/points.csv").write_text("\n".join(["image,x,y", *rows]))
    assert run("import", "photos")[0] == 0
    [image] = get_data().labelled
    assert len(image.labels) == len(labels)
    unrefined = estimate_point_boxes(Labels.from_arrays([], points=compute_centres(labels.boxes) + 2), image.size)
    iou, unrefined_iou = (
        np.median(compute_pairwise_iou(boxes, labels.boxes).diagonal()) for boxes in (image.labels.boxes, unrefined)
    )
    assert iou > unrefined_iou + 0.1


def test_points_train_a_model_offline_and_stay_points(run, offline):
    assert run("import", write_shape_points(Path("photos"), range(2)))[0] == 0
    code, _, err = run("pretrain", "--steps", 2, *build_set_options(*TINY_OVERRIDES))
    assert (code, "The encoder is not cached. Training continues" in err) == (0, True)
    card = ModelCard.read_file(Path("runs/001-pretrain/model"))
    assert (card.classes, card.training.labelled) == (("marked",), 2)
    assert all(entry.ground_truth is None for entry in datasets.open_index(Workspace(Path())).entries)


def test_points_join_the_visible_boxes_and_test_points_are_excluded(run, offline):
    assert run("import", write_shapes(Path("boxes"), range(4)), "--test", write_shape_points(Path("test"), [9]))[0] == 0
    assert run("import", write_shape_points(Path("points"), [5]))[0] == 0
    data = get_data(LabelRatio(0.5, 0))
    assert [image.path.parent.name for image in data.labelled] == ["boxes", "boxes", "points"]
    assert [image.path.parent.name for image in data.unlabelled] == ["boxes", "boxes"]
    names = [{data.classes[index] for index in image.labels.classes} for image in data.labelled]
    assert (names[0] | names[1], names[2]) == ({"disc", "square"}, {"marked"})


def test_a_copy_of_a_point_image_is_in_its_group(run, offline):
    Path("copies").mkdir()
    draw_shapes(0)[0].resize((100, 100)).save("copies/small.jpg")
    assert run("import", write_shape_points(Path("photos"), range(2)), "--unlabelled", "copies")[0] == 0
    data = get_data()
    assert [image.path.name for image in data.exclude_groups(data.labelled, data.unlabelled)] == ["1.png"]
