"""Exporting a detector to ONNX. The exporter is slow, so each architecture is exported once, as a cached template."""

import atexit
import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import psutil
import torch
from torch import Tensor, nn

from densecount.core.files import stage_path
from densecount.core.user_cache import get_cache_directory
from densecount.engine import transfers
from densecount.engine.models.detectors.base import Detector, Predictions, normalise_and_pad_images
from densecount.engine.models.detectors.kinds import DETECTORS
from densecount.engine.models.export_tracing import trace_template
from densecount.engine.models.export_weights import fill_template
from densecount.inference.onnx_backend import GRAPH_INPUTS, GRAPH_OUTPUTS

# Not a multiple of any stride, and no map has a side of 1, so the tracer does not specialise on the size.
EXAMPLE_SIZE = (1310, 950)
GRAPH_LIBRARIES = ("torch", "torchvision", "timm", "onnx", "onnx-ir", "onnxscript")
CHECKSUM_BYTES = hashlib.sha256().digest_size
BACKGROUND_TIMEOUT_SECONDS = 600

_templates: dict[str, bytes] = {}
_builds: dict[str, "_BackgroundBuild"] = {}


class SingleImageDetector(nn.Module):
    """The exported module: from one image's uint8 pixels to its detections."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, pixels: Tensor, min_score: Tensor) -> Predictions:
        images = normalise_and_pad_images(pixels[None], self.detector.size_multiple)
        return self.detector.detect_objects(self.detector(images), min_score)[0]


def prepare_export(detector: Detector, background: bool) -> None:
    """Build the detector's template unless it is cached. With `background`, start a process for it and return."""
    architecture = Architecture.from_detector(detector)
    key = architecture.compute_key()
    if not background:
        _get_template(architecture)
    elif key not in _builds and not _find_template(key) and sys.executable:
        with suppress(OSError):  # `export_onnx` then builds it in this process
            _builds[key] = _BackgroundBuild(architecture)


def export_onnx(detector: Detector, path: Path) -> None:
    """Write the graph with the detector's current weights. It takes any size that the detector does."""
    template = _get_template(Architecture.from_detector(detector))
    path.write_bytes(fill_template(template, detector.state_dict()))


@dataclass(frozen=True)
class Architecture:
    """All that a template is built from, in JSON types."""

    kind: str
    settings: dict[str, Any]
    class_count: int

    @classmethod
    def from_detector(cls, detector: Any) -> Self:
        settings = detector.settings.model_dump(mode="json") | {"weights": "none"}
        # These have no effect in evaluation mode, and differ between stages or devices.
        settings |= dict.fromkeys(settings.keys() & {"fixed_statistics", "train_encoder", "quantise"}, False)
        kind = next(kind for kind, (detector_class, _) in DETECTORS.items() if detector_class is type(detector))
        return cls(kind, settings, detector.class_count)

    def compute_key(self) -> str:
        return hashlib.sha256(json.dumps([asdict(self), _describe_code()], sort_keys=True).encode()).hexdigest()

    def build_template(self) -> bytes:
        detector_class, settings_class = DETECTORS[self.kind]
        with torch.random.fork_rng(devices=[]):  # a cache miss must not change a seeded run
            detector = detector_class(settings_class(**self.settings), self.class_count)
            return trace_template(SingleImageDetector(detector).eval(), "detector.", EXAMPLE_SIZE)


@cache
def _describe_code() -> list[str]:
    """The library versions and source digests that a graph depends on."""
    sources = sorted([*Path(__file__).parent.rglob("*.py"), Path(transfers.__file__)])
    digests = [hashlib.sha256(source.read_bytes()).hexdigest() for source in sources]
    return [*map(version, GRAPH_LIBRARIES), *GRAPH_INPUTS, *GRAPH_OUTPUTS, *digests]


def _get_template(architecture: Architecture) -> bytes:
    key = architecture.compute_key()
    if key in _builds:
        template = _decode_entry(key, _builds[key].wait_for_output())
        del _builds[key]
        if template:
            _templates[key] = template
    if not _find_template(key):
        _templates[key] = architecture.build_template()
        with suppress(OSError), stage_path(_get_entry_path(key)) as path:
            path.write_bytes(_encode_entry(key, _templates[key]))
    return _templates[key]


def _find_template(key: str) -> bytes | None:
    if key not in _templates:
        with suppress(OSError):
            if template := _decode_entry(key, _get_entry_path(key).read_bytes()):
                _templates[key] = template
    return _templates.get(key)


def _get_entry_path(key: str) -> Path:
    return get_cache_directory() / "export-templates" / key


def _encode_entry(key: str, template: bytes) -> bytes:
    return hashlib.sha256(key.encode() + template).digest() + template


def _decode_entry(key: str, entry: bytes) -> bytes | None:
    """The template, or None if the checksum shows that the entry is damaged or belongs to another key."""
    template = entry[CHECKSUM_BYTES:]
    return template if _encode_entry(key, template) == entry else None


class _BackgroundBuild:
    """A new interpreter that builds one template. Unlike `multiprocessing`, it does not import the caller's script."""

    def __init__(self, architecture: Architecture) -> None:
        code = f"from {__name__} import _run_background_build; _run_background_build()"
        search_path = os.pathsep.join(map(str, [Path(__file__).parents[3], *sys.path]))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", code, str(os.getpid()), json.dumps(asdict(architecture))],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": search_path, "CUDA_VISIBLE_DEVICES": "-1", "OMP_NUM_THREADS": "1"},
        )
        atexit.register(self._kill_process)
        self._output = b""
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def wait_for_output(self) -> bytes:
        """The cache entry that the process wrote to its stdout. Empty or partial if it failed or timed out."""
        self._reader.join(BACKGROUND_TIMEOUT_SECONDS)
        self._kill_process()
        atexit.unregister(self._kill_process)
        return self._output

    def _read_output(self) -> None:
        self._output = self.process.communicate()[0]

    def _kill_process(self) -> None:
        self.process.kill()
        self.process.wait()


def _run_background_build() -> None:
    """The entry goes to stdout as well as the cache, which may be unwritable."""
    parent = psutil.Process(int(sys.argv[1]))

    def exit_with_parent() -> None:  # a parent that is killed runs no `atexit` handler
        parent.wait()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    architecture = Architecture(**json.loads(sys.argv[2]))
    sys.stdout.buffer.write(_encode_entry(architecture.compute_key(), _get_template(architecture)))
    sys.stdout.buffer.flush()
    os._exit(0)  # torch's teardown takes about a second, for which a save may be waiting
