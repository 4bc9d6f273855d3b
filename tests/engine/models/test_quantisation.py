import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from densecount.core.dataset import TrainingData
from densecount.core.detections import Detections
from densecount.engine.distributed import DistributedContext
from densecount.engine.models import quantisation
from densecount.engine.models.quantisation import are_equivalent
from densecount.engine.models.saving import load_detector, save_model
from densecount.engine.training.budget import Budget
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.inference.card import GRAPH_FILE, STARTER_DIRECTORY, ModelCard
from densecount.recipes.loading import load_recipe
from densecount.rendering import render_scene
from densecount.workflows.datasets import read_labelled_dataset
from tests.shapes import TINY_OVERRIDES, write_shapes

BOXES = np.array([(50 * index, 0, 50 * index + 40, 40) for index in range(100)])


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (Detections.from_arrays(BOXES[:99] + 0.1), True),
        (Detections.from_arrays(BOXES[:97]), False),
        (Detections.from_arrays(BOXES + 1), False),
        (Detections.from_arrays(BOXES, classes=np.arange(100) < 5), False),
    ],
)
def test_equivalence_needs_the_same_boxes_and_the_same_count_of_each_class(actual, expected):
    assert are_equivalent([Detections.from_arrays(BOXES)], [actual]) == expected


@pytest.mark.parametrize("has_objects", [True, False])
def test_a_graph_is_quantised_only_if_images_show_it_to_be_equivalent(tmp_path, has_objects):
    images = [render_scene(seed, "pipes", (384, 288), 30, is_natural=True).pixels * has_objects for seed in range(3)]
    detector = load_detector(STARTER_DIRECTORY, torch.device("cpu"))
    save_model(detector, ModelCard.read_file(STARTER_DIRECTORY), tmp_path / "model", quantisation_inputs=images)
    operators = {node.op_type for node in onnx.load(tmp_path / "model" / GRAPH_FILE).graph.node}
    assert ("QuantizeLinear" in operators) == has_objects


def test_a_failure_of_the_quantiser_keeps_the_float_graph(tmp_path, monkeypatch):
    def fail_midway(graph_path, images):
        graph_path.write_bytes(b"")
        raise RuntimeError

    monkeypatch.setattr(quantisation, "quantise_graph", fail_midway)
    graph_path = Path(shutil.copy(STARTER_DIRECTORY / GRAPH_FILE, tmp_path))
    quantisation.quantise_if_equivalent(graph_path, [np.zeros((64, 64, 3), np.uint8)], 0.5)
    assert graph_path.read_bytes() == (STARTER_DIRECTORY / GRAPH_FILE).read_bytes()


@pytest.mark.parametrize(
    ("budget", "overrides", "expected"),
    [
        (Budget(), [], True),
        (Budget(minutes=2), [], True),
        (Budget(steps=250), [], True),
        (Budget(minutes=1), [], False),
        (Budget(steps=1), [], False),
        (Budget(steps=249), [], False),
        (Budget(), ["detector.quantise=false"], False),
    ],
)
def test_only_the_last_stage_of_a_long_run_is_quantised(tmp_path, budget, overrides, expected):
    dataset = read_labelled_dataset(write_shapes(tmp_path / "photos", range(2)))
    data = TrainingData(classes=dataset.classes, labelled=dataset.labelled)
    request = TrainingRequest(load_recipe("dense", [*TINY_OVERRIDES, *overrides]), data, budget=budget)
    plan = resolve_plan(request, DistributedContext(torch.device("cpu")))
    assert [plan.is_quantised(stage) for stage in plan.stages] == [False, expected]
