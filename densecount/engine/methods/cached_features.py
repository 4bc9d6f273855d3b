"""Supervised training of the large network's head alone, in which each crop is encoded once and sampled many times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from cachetools import LRUCache
from pydantic import PositiveFloat, PositiveInt

from densecount.core.dataset import LabelledImage
from densecount.engine.devices import enable_autocast
from densecount.engine.methods.base import Method, MethodContext
from densecount.engine.models.detectors.base import Detector, Losses, Target
from densecount.engine.models.detectors.large import LargeDetector
from densecount.engine.models.encoder import EncoderFeatures
from densecount.engine.step_info import StepInfo
from densecount.engine.transforms.batches import Batch, BatchSampler
from densecount.recipes.schema import Settings

INITIAL_BATCH_COUNT = 4  # the pool starts with this many batches of crops


class CachedFeatureSettings(Settings, frozen=True):
    uses_per_crop: PositiveFloat = 8  # on average. Encoding a crop costs about as much as 10 uses
    pool: PositiveInt = 300  # batches are drawn from this many of the most recent crops


@dataclass(frozen=True)
class FeatureBatch(Batch):
    """Its `images` are empty."""

    features: EncoderFeatures


class CachedFeatures(Method):
    """A crop follows from its index, and a batch from its step, so a resumed stage encodes the same crops again."""

    uses_unlabelled_images = False
    student: LargeDetector

    def __init__(self, settings: CachedFeatureSettings, context: MethodContext) -> None:
        super().__init__(context)
        self._settings, self._precision = settings, context.precision
        self._crops: LRUCache[int, tuple[EncoderFeatures, Target]] = LRUCache(2 * settings.pool)

    @classmethod
    def validate_compatibility(cls, settings: CachedFeatureSettings, detector: Detector) -> str | None:
        if isinstance(detector, LargeDetector):
            return None
        return "The method cached_features needs detector.kind=large: use the method supervised."

    def sample_batch(self, sampler: BatchSampler, labelled: Sequence[LabelledImage], step_info: StepInfo) -> Batch:
        settings, batch_size = self._settings, sampler.batch_size
        stop = int(batch_size * (INITIAL_BATCH_COUNT + step_info.step / settings.uses_per_crop))
        random = np.random.default_rng([sampler.seed, step_info.step, 2])
        indices = random.integers(max(0, stop - settings.pool), stop, batch_size).tolist()
        features, targets = zip(*(self._encode_crop(sampler, labelled, index) for index in indices), strict=True)
        torch.manual_seed(int(random.integers(1 << 62)))  # for dropout, whether or not a crop was sampled
        levels = EncoderFeatures(*(torch.cat(level) for level in zip(*features, strict=True)))
        return FeatureBatch(torch.empty(0), torch.empty(0), targets, batch_size, step_info, levels)

    def forward(self, batch: Batch) -> Losses:
        return self.student.compute_losses(self.student.head(cast(FeatureBatch, batch).features), batch.targets)

    @torch.no_grad()
    def _encode_crop(
        self, sampler: BatchSampler, labelled: Sequence[LabelledImage], index: int
    ) -> tuple[EncoderFeatures, Target]:
        if index not in self._crops:
            crop = replace(sampler, batch_size=1).sample_batch(labelled, (), StepInfo(index, 0))
            with enable_autocast(crop.images.device, self._precision):
                self._crops[index] = self.student.backbone(crop.images), crop.targets[0]
        return self._crops[index]
