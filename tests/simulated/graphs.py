"""CUDA graphs on the simulated device. A replay repeats the captured operators on the same memory, with no Python."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves

from tests.simulated import device
from tests.simulated.device import call_operator  # bound now, since a capture replaces `device.call_operator`


class SimulatedGraph:
    def __init__(self):
        self.calls, self.overwritten = [], []

    def record_call(self, operator, args, kwargs):
        arguments = dict(zip((item.name for item in operator._schema.arguments), args, strict=False)) | kwargs
        names = [item.name for item in operator._schema.arguments if item.alias_info and item.alias_info.is_write]
        if "batch_norm" in operator.__name__:  # its schema does not say that it updates these
            names += ["running_mean", "running_var"]
        written = [item for item in tree_leaves([arguments.get(name) for name in names]) if item is not None]
        self.overwritten += [(tensor, tensor.clone()) for tensor in written]
        result = call_operator(operator, args, kwargs)
        self.calls.append((operator, args, kwargs, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, captured in self.calls:
            if not operator.is_view:
                results = tree_leaves(call_operator(operator, args, kwargs))
                for output, result in zip(tree_leaves(captured), results, strict=True):
                    if isinstance(output, torch.Tensor) and output is not result:
                        output.copy_(result)


def install_simulated_graphs(monkeypatch):
    """Returns a list that receives every captured graph."""
    graphs, stream = [], SimpleNamespace(wait_stream=lambda _: None)

    @contextmanager
    def capture_graph(graph, **_):
        counts = len(device.synchronisations), len(device.uploaded_bytes)
        with monkeypatch.context() as patch:
            patch.setattr(device, "call_operator", graph.record_call)
            yield
        assert (len(device.synchronisations), len(device.uploaded_bytes)) == counts, (
            "a capture may neither synchronise nor upload"
        )
        with torch.no_grad():  # a capture executes nothing
            for tensor, previous in reversed(graph.overwritten):
                tensor.copy_(previous)
        graphs.append(graph)

    replacements = {"CUDAGraph": SimulatedGraph, "graph": capture_graph, "stream": nullcontext}
    for name, replacement in (replacements | dict.fromkeys(("Stream", "current_stream"), lambda: stream)).items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    monkeypatch.setattr("densecount.engine.training.loop.supports_graphs", lambda _: True)
    return graphs
