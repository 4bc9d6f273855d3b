"""Static 8-bit quantisation of a dense detector's graph, for about 1.5 times the CPU throughput."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from densecount.core.boxes import compute_pairwise_iou
from densecount.core.detections import Detections
from densecount.core.images import Pixels
from densecount.inference.onnx_backend import OnnxBackend, build_graph_inputs, import_onnxruntime

QUANTISED_OPERATORS = ("Conv", "Clip", "Relu", "Add", "Resize")
MAX_QUANTISED_RANGE = 150  # most channels have a standard deviation of about 1
MAX_COUNT_CHANGE, MIN_MEDIAN_IOU = 0.02, 0.97  # against the float graph


def quantise_if_equivalent(graph_path: Path, images: Sequence[Pixels], threshold: float) -> None:
    """Quantise the file, unless that changes the counts or the boxes in `images`. Every second one sets the ranges."""
    float_graph = graph_path.read_bytes()
    expected = OnnxBackend(graph_path).predict_images(images, threshold)
    with suppress(Exception):  # the quantiser may not support a backbone, and that must not lose the trained model
        quantise_graph(graph_path, images[::2])
        if are_equivalent(expected, OnnxBackend(graph_path).predict_images(images, threshold)):
            return
    graph_path.write_bytes(float_graph)


def are_equivalent(expected: Sequence[Detections], actual: Sequence[Detections]) -> bool:
    count_change, ious = 0, []
    for first, second in zip(expected, actual, strict=True):
        class_count = 1 + max(first.classes.max(initial=0), second.classes.max(initial=0))
        first_counts, second_counts = (np.bincount(each.classes, minlength=class_count) for each in (first, second))
        count_change += int(abs(first_counts - second_counts).sum())
        ious += compute_pairwise_iou(first.boxes, second.boxes).max(1, initial=0).tolist()
    return bool(ious and count_change <= MAX_COUNT_CHANGE * len(ious) and np.median(ious) >= MIN_MEDIAN_IOU)


def quantise_graph(graph_path: Path, images: Sequence[Pixels]) -> None:
    """Quantise the file in place, calibrating activation ranges on `images`, which are at the input size."""
    import_onnxruntime()
    from onnxruntime import quantization

    model = onnx.load(graph_path)
    nodes, wide_tensors = list(model.graph.node), _find_wide_tensors(model, images[0])
    convolution_indices = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    # The first convolution is faster in float32, and the last two (scores and boxes) need more than 256 levels.
    node_names = [
        node.name
        for node in nodes[convolution_indices[1] : convolution_indices[-2]]
        if node.op_type in QUANTISED_OPERATORS and wide_tensors.isdisjoint([*node.input, *node.output])
    ]
    logging.disable(logging.WARNING)  # it recommends preprocessing that the exporter has already done
    try:
        quantization.quantize_static(
            graph_path,
            graph_path,
            _CalibrationDataReader(build_graph_inputs(pixels, 1) for pixels in images),
            per_channel=True,
            reduce_range=True,  # 8-bit weights would overflow on CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=node_names,
            extra_options={"CalibMovingAverage": True},  # otherwise one image's outliers set the ranges
        )
    finally:
        logging.disable(logging.NOTSET)


def _find_wide_tensors(model: onnx.ModelProto, image: Pixels) -> set[str]:
    """The residual sums, and their terms, in which a few large channels would leave the others almost no levels."""
    convolution_outputs = {node.output[0] for node in model.graph.node if node.op_type == "Conv"}
    sums = [node for node in model.graph.node if node.op_type == "Add" and convolution_outputs & {*node.input}]
    names = list({name for node in sums for name in (*node.input, *node.output)})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = import_onnxruntime().InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    values = session.run(names, build_graph_inputs(image, 1))
    return {name for name, value in zip(names, values, strict=False) if np.ptp(value) > MAX_QUANTISED_RANGE}


class _CalibrationDataReader:
    def __init__(self, inputs: Iterator[dict[str, np.ndarray]]) -> None:
        self.get_next = lambda: next(inputs, None)
