"""The ONNX Runtime backend, which runs on the CPU."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from densecount.core.cpus import get_available_cpu_count
from densecount.core.detections import Detections
from densecount.core.images import Pixels
from densecount.inference.backend import Backend, Tiling
from densecount.inference.card import build_damaged_error

GRAPH_INPUTS = ("photo", "min_score")
GRAPH_OUTPUTS = ("boxes", "scores", "classes")


class OnnxBackend(Backend):
    def __init__(self, graph_path: Path, thread_count: int = 0, tiling: Tiling = Tiling()) -> None:
        """A `thread_count` of 0 means every available CPU."""
        self.tiling, onnxruntime = tiling, import_onnxruntime()
        options = onnxruntime.SessionOptions()
        # The library's default ignores the affinity mask and the cgroup quota.
        options.intra_op_num_threads = thread_count or get_available_cpu_count()
        options.log_severity_level = 4  # errors are raised as exceptions
        # Idle threads would otherwise spin on the cores that decode the next image.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(graph_path.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise build_damaged_error(graph_path) from error

    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        # The graph has no batch axis, because batching is no faster on a CPU.
        return [Detections(*self._session.run(GRAPH_OUTPUTS, build_graph_inputs(image, min_score))) for image in images]


def build_graph_inputs(image: Pixels, min_score: float) -> dict[str, np.ndarray]:
    return dict(zip(GRAPH_INPUTS, (np.ascontiguousarray(image), np.array(min_score, np.float32)), strict=True))


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with telemetry disabled. The import is deferred, since the torch backend does not need it."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the official builds otherwise send usage data
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # older Windows builds do not read the variable
    return onnxruntime
