"""Running torch's ONNX exporter. Its result is a template: a graph whose weights have names and shapes, but no data."""

import gc
import logging
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import onnx
import torch
from timm.layers import padding
from timm.models import hieradet_sam2
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from densecount.core.boxes import Size
from densecount.inference.onnx_backend import GRAPH_INPUTS, GRAPH_OUTPUTS

OPSET = 18


def trace_template(module: nn.Module, weight_prefix: str, example_size: Size) -> bytes:
    """The serialised template. Its weights are named as in the module's `state_dict`, without `weight_prefix`."""
    width, height = example_size
    dynamic = torch.export.Dim.DYNAMIC
    with _silence_libraries(), _pause_garbage_collector(), _use_integer_padding(), torch.no_grad():
        program = torch.onnx.export(
            _WithDirectOperators(module).eval(),
            (torch.zeros(height, width, 3, dtype=torch.uint8), torch.tensor(0.0)),
            input_names=GRAPH_INPUTS,
            output_names=GRAPH_OUTPUTS,
            dynamic_shapes=({0: dynamic, 1: dynamic}, None),
            custom_translation_table=_get_translations(),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        # As inputs, the weights cannot be folded into constants or merged because they happen to be equal.
        graph = program.model.graph
        for name in module.state_dict():
            if (weight := graph.initializers.pop(f"module.{name}", None)) is not None and weight.uses():
                weight.name, weight.const_value = name.removeprefix(weight_prefix), None
                graph.inputs.append(weight)
        program.optimize()
        model = program.model_proto
    _declare_weights(model.graph)
    _strip_annotations(model)
    return model.SerializeToString()


def _declare_weights(graph: onnx.GraphProto) -> None:
    """Turn the inputs that represent weights back into initializers, marked as external data."""
    for weight in graph.input[len(GRAPH_INPUTS) :]:
        tensor_type = weight.type.tensor_type
        graph.initializer.add(
            name=weight.name,
            data_type=tensor_type.elem_type,
            dims=[axis.dim_value for axis in tensor_type.shape.dim],
            data_location=onnx.TensorProto.EXTERNAL,
        )
    del graph.input[len(GRAPH_INPUTS) :]


def _strip_annotations(model: onnx.ModelProto) -> None:
    """Remove stack traces and inferred shapes, which may hold for the example alone, and name the dynamic axes."""
    graph = model.graph
    del graph.value_info[:]
    messages: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for message in messages:
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
    for axis, name in zip(graph.input[0].type.tensor_type.shape.dim, ("height", "width"), strict=False):
        axis.dim_param = name
    for output in graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "objects"


def _get_translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    """Replacements for those of the exporter's translations that fail, or that ONNX Runtime runs slowly."""
    from onnxscript import opset18 as op  # slow to import, and not needed for a cached template
    from onnxscript.function_libs.torch_lib.ops.core import aten_index, aten_remainder

    def translate_remainder(tensor: Any, divisor: Any) -> Any:  # the exporter's fails for a symbolic divisor
        return aten_remainder(tensor, op.CastLike(divisor, tensor))

    def translate_index(tensor: Any, indices: Sequence[Any]) -> Any:  # the exporter's always takes GatherND
        if len(indices) == 1 and indices[0].dtype == onnx.TensorProto.INT64:
            return op.Gather(tensor, indices[0], axis=0)
        return aten_index(tensor, indices)

    def translate_less_equal(left: Any, right: Any) -> Any:  # torch 2.11 asserts bounds on sizes that overflow int64
        bound: Any = min(right, torch.iinfo(torch.int64).max) if isinstance(right, int) else right
        return op.LessOrEqual(left, bound)

    return {
        torch.ops.aten.remainder.Scalar: translate_remainder,
        torch.ops.aten.index.Tensor: translate_index,
        operator.le: translate_less_equal,
    }


class _WithDirectOperators(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, pixels: Tensor, min_score: Tensor) -> tuple[Tensor, ...]:
        with _DirectOperators():
            return tuple(self.module(pixels, min_score))


class _DirectOperators(TorchFunctionMode):
    """Records batch normalisation and activations as ONNX nodes.

    torch infers their symbolic shapes through Python decompositions, which takes a large part of an export's time.
    """

    def __init__(self) -> None:
        super().__init__()
        # An ONNX node cannot work in place, so later reads of such an activation's input are given its output.
        self._replacements: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = self._replace_tensors(args)
        kwargs = {name: self._replace_tensors(value) for name, value in (kwargs or {}).items()}
        emit: Any = {F.batch_norm: _emit_batch_norm, F.relu: _emit_relu, F.hardtanh: _emit_hardtanh}.get(func)
        output = emit(*args, **kwargs) if emit else None
        if output is None:
            return func(*args, **kwargs)
        if kwargs.get("inplace"):
            self._replacements[id(args[0])] = args[0], output  # holding the input keeps its id from being reused
        return output

    def _replace_tensors(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._replace_tensors, value))
        while id(value) in self._replacements:
            value = self._replacements[id(value)][1]
        return value


def _emit_node(op_type: str, inputs: Sequence[Tensor], **attributes: float) -> Tensor:
    return torch.onnx.ops.symbolic(
        op_type, inputs, dict(attributes), dtype=inputs[0].dtype, shape=inputs[0].shape, version=OPSET
    )


def _emit_batch_norm(
    features: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, **options: Any
) -> Tensor | None:
    if options["training"] or weight is None or bias is None:
        return None
    return _emit_node("BatchNormalization", (features, weight, bias, mean, variance), epsilon=options["eps"])


def _emit_relu(features: Tensor, inplace: bool) -> Tensor:
    return _emit_node("Relu", (features,))


def _emit_hardtanh(features: Tensor, min_val: float, max_val: float, inplace: bool) -> Tensor:
    return _emit_node("Clip", (features, torch.tensor(float(min_val)), torch.tensor(float(max_val))))


@contextmanager
def _use_integer_padding() -> Iterator[None]:
    """The tracer takes minutes over timm's size expressions for "same" padding and for attention windows."""
    with (
        patch.object(padding, "get_same_padding", _compute_same_padding),
        patch.multiple(hieradet_sam2, _calc_pad=_compute_window_padding, window_unpartition=_merge_windows),
    ):
        yield


def _compute_window_padding(height: int, width: int, window: tuple[int, int]) -> tuple[int, int, int, int]:
    padded_height, padded_width = (
        (side + size - 1) // size * size for side, size in zip((height, width), window, strict=True)
    )
    return padded_height, padded_width, padded_height - height, padded_width - width


def _merge_windows(windows: Tensor, window: tuple[int, int], padded_shape: tuple[int, int]) -> Tensor:
    """For one image."""
    rows, columns = (side // size for side, size in zip(padded_shape, window, strict=True))
    return windows.view(rows, columns, *windows.shape[1:]).transpose(1, 2).reshape(1, *padded_shape, windows.shape[3])


def _compute_same_padding(x: int, kernel_size: int, stride: int, dilation: int) -> Any:
    return torch.sym_max((kernel_size - 1) * dilation - (x + stride - 1) % stride, 0)


@contextmanager
def _silence_libraries() -> Iterator[None]:
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Tracing allocates many long-lived objects, which each collection would scan again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
