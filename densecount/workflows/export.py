"""Exporting a model as one self-contained ONNX file."""

import json
from pathlib import Path

import numpy as np
import onnx

from densecount.core.files import stage_path
from densecount.errors import UsageError
from densecount.inference.card import GRAPH_FILE
from densecount.inference.onnx_backend import GRAPH_INPUTS
from densecount.workflows.models import load_predictor
from densecount.workspace.settings import Workspace


def export_model(workspace: Workspace, output_path: Path, model: Path | None = None) -> Path:
    """Write the graph with `min_score` as a constant and the card as metadata. Returns the model's directory."""
    if output_path.exists():
        raise UsageError(f"{output_path} already exists, and is never overwritten; give a new name")
    predictor = load_predictor(workspace, model, "cpu")
    card = predictor.card
    onnx_model = onnx.load(predictor.model_directory / GRAPH_FILE, load_external_data=False)
    del onnx_model.graph.input[1]
    onnx_model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.array(card.threshold, np.float32), GRAPH_INPUTS[1])
    )
    # The quantised graph has unused constants, and ONNX Runtime would print a warning for each.
    graph = onnx_model.graph
    used_names = {value.name for value in graph.output} | {name for node in graph.node for name in node.input}
    for node in [node for node in graph.node if node.op_type == "Constant" and node.output[0] not in used_names]:
        graph.node.remove(node)
    metadata = card.model_dump(mode="json", include={"classes", "resize", "tiling", "threshold", "about"})
    onnx.helper.set_model_props(onnx_model, {name: json.dumps(value) for name, value in metadata.items()})
    with stage_path(output_path) as path:
        path.write_bytes(onnx_model.SerializeToString())
    return predictor.model_directory
