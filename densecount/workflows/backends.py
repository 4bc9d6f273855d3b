"""Backend selection. To add a backend, add an entry to `BACKENDS`."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from densecount.core.installation import is_torch_installed
from densecount.core.reporting import Reporter
from densecount.inference.backend import Backend
from densecount.inference.card import GRAPH_FILE, ModelCard
from densecount.inference.onnx_backend import OnnxBackend

# Importing torch and initialising a GPU takes as long as ONNX Runtime needs for a few hundred images.
MIN_GPU_IMAGE_COUNT = 500


@dataclass(frozen=True)
class BackendRequest:
    model_directory: Path
    card: ModelCard
    device: str = "auto"
    image_count: int = 1
    thread_count: int = 0  # for each image on a CPU; 0 means every available CPU
    reporter: Reporter = Reporter()  # noqa: RUF009


def _load_torch_backend(request: BackendRequest) -> Backend | None:
    # nvidia-smi indicates a GPU without the cost of importing torch.
    is_gpu_faster = request.image_count >= MIN_GPU_IMAGE_COUNT and shutil.which("nvidia-smi") and is_torch_installed()
    if request.device == "cpu" or (request.device == "auto" and not is_gpu_faster):
        return None
    from densecount.engine.devices import choose_device, translate_memory_errors

    device = choose_device(request.device, request.reporter)
    if device.type == "cpu":
        return None
    from densecount.engine.models.saving import load_detector
    from densecount.engine.models.torch_backend import OUT_OF_MEMORY_ADVICE, TorchBackend

    with translate_memory_errors(OUT_OF_MEMORY_ADVICE):
        return TorchBackend(load_detector(request.model_directory, device))


def _load_onnx_backend(request: BackendRequest) -> Backend:
    return OnnxBackend(request.model_directory / GRAPH_FILE, request.thread_count, request.card.tiling)


# In order of priority. A loader returns None for a request that its backend does not serve; the last serves all.
BACKENDS: tuple[Callable[[BackendRequest], Backend | None], ...] = (_load_torch_backend, _load_onnx_backend)


def load_backend(request: BackendRequest) -> Backend:
    return next(backend for loader in BACKENDS if (backend := loader(request)) is not None)
