import re
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import densecount
from densecount.inference.card import STARTER_DIRECTORY
from densecount.rendering import render_scene
from densecount.rendering.sets import MIXED_SCENE_SIZE

DOCS = Path(__file__).parents[2] / "docs" / "counting.md"


def test_the_documented_code_gives_the_boxes_of_count_at_the_same_scale(run):
    # PNG data, since `count` decodes a JPEG at a reduced size.
    scene = render_scene(1, "bars", MIXED_SCENE_SIZE, 32, is_natural=True)  # its objects suit the initial scale
    Image.fromarray(scene.pixels).resize((900, 675)).save("photo.jpg", "PNG")
    assert run("export", "counter.onnx")[0] == 0
    namespace = {}
    exec(re.search(r"## Exporting to ONNX.*?```python\n(.*?)```", DOCS.read_text("utf-8"), re.DOTALL)[1], namespace)
    count = densecount.load(STARTER_DIRECTORY).count("photo.jpg")
    boxes = namespace["detect_boxes"]((namespace["resize"]["usual_pixels"] / (900 * 675)) ** 0.5)
    assert len(count) > 20
    np.testing.assert_allclose(sorted(boxes.tolist()), sorted(count.boxes.tolist()), atol=0.01)


def test_the_graph_has_no_unused_constant(run):
    assert run("export", "counter.onnx")[0] == 0
    graph = onnx.load("counter.onnx").graph
    used_names = {name for node in graph.node for name in node.input}
    assert {node.output[0] for node in graph.node if node.op_type == "Constant"} <= used_names
