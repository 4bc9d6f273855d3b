"""The torch backend: GPU inference, and all inference during training."""

from collections.abc import Sequence

import numpy as np
import torch

from densecount.core.detections import Detections
from densecount.core.images import Pixels
from densecount.engine.devices import enable_autocast, get_inference_pixel_limit, translate_memory_errors
from densecount.engine.models.detectors.base import Detector, normalise_and_pad_images
from densecount.engine.threads import map_in_threads
from densecount.engine.transfers import allocate_staging_tensor, upload_tensor
from densecount.inference.backend import Backend

GPU_GROUP_SIZE = 32
OUT_OF_MEMORY_ADVICE = "close other programs on it, or use --device cpu"


class TorchBackend(Backend):
    """Runs a detector that is in evaluation mode, on the detector's device."""

    def __init__(self, detector: Detector, precision: torch.dtype | None = None) -> None:
        self._detector, self._precision, self.tiling = detector, precision, detector.tiling
        self._device = next(detector.parameters()).device
        self.max_batch_pixels = get_inference_pixel_limit(self._device)
        self.group_size = 1 if self._device.type == "cpu" else GPU_GROUP_SIZE

    @translate_memory_errors(OUT_OF_MEMORY_ADVICE)
    @torch.no_grad()
    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        staging_tensor = allocate_staging_tensor((len(images), *images[0].shape), torch.uint8, self._device)
        map_in_threads(np.copyto, staging_tensor.numpy(), images)
        batch = normalise_and_pad_images(upload_tensor(staging_tensor, self._device), self._detector.size_multiple)
        with enable_autocast(self._device, self._precision):
            predictions = self._detector.detect_objects(self._detector(batch), min_score)
        offsets = np.cumsum([len(prediction.boxes) for prediction in predictions])[:-1]
        columns = (np.split(torch.cat(values).cpu().numpy(), offsets) for values in zip(*predictions, strict=True))
        return list(map(Detections, *columns))
