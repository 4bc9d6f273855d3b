import numpy as np
import onnx

from densecount.inference.card import GRAPH_FILE, STARTER_DIRECTORY


def test_weights_cannot_saturate_16_bit_pair_sums():
    """Without VNNI, x86 kernels add two uint8 x int8 products in a saturating int16 (VPMADDUBSW)."""
    graph = onnx.load(STARTER_DIRECTORY / GRAPH_FILE).graph
    initializers = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    dequantize_inputs = {node.output[0]: node.input for node in graph.node if node.op_type == "DequantizeLinear"}
    weight_names = [node.input[1] for node in graph.node if node.op_type == "Conv"]
    weights = [initializers[dequantize_inputs[name][0]] for name in weight_names if name in dequantize_inputs]
    # The first convolution and the two output ones are float, as are those beside a wide residual sum.
    assert len(weights) >= len(weight_names) - 8
    assert {weight.dtype for weight in weights} == {np.dtype(np.int8)}
    max_weight = max(np.abs(weight.astype(int)).max() for weight in weights)
    assert 2 * np.iinfo(np.uint8).max * max_weight <= np.iinfo(np.int16).max
