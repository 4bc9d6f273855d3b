"""Every detector at toy size, and batches for them."""

from dataclasses import replace

import torch
from timm.models import vgg

from densecount.core.dataset import TrainingData
from densecount.engine.components import resolve_component
from densecount.engine.methods.base import MethodContext
from densecount.engine.methods.kinds import METHODS
from densecount.engine.models.detectors.base import Target
from densecount.engine.models.detectors.kinds import DETECTORS
from densecount.engine.step_info import StepInfo
from densecount.engine.transforms.batches import Batch, BatchSampler
from densecount.inference.card import ModelCard
from densecount.inference.resize import Square
from densecount.recipes.schema import ComponentConfig

# timm has no small VGG. SSD needs 512 channels only at the ends of the last two blocks.
vgg.cfgs["vgg11"] = [16, "M", 16, "M", 16, 16, "M", 16, 512, "M", 16, 512, "M"]
TWO_STAGE = {"backbone": "test_resnet", "channels": 16, "training_proposals": 40, "proposals": 40, "roi_samples": 32}
SETTINGS = {
    "dense": {"backbone": "test_resnet", "channels": 16},
    "faster_rcnn": TWO_STAGE | {"hidden": 32},
    "rfcn": TWO_STAGE | {"anchor_sizes": [32, 64]},
    "retinanet": {"backbone": "test_resnet", "channels": 16},
    "ssd": {"backbone": "vgg11", "width": 0.05},
}


def build_detector(kind, classes=2):
    torch.manual_seed(0)
    detector = resolve_component(DETECTORS, ComponentConfig(kind=kind, weights="none", **SETTINGS[kind]), "detector")(
        classes
    )
    if kind == "retinanet":  # as initialised, its deep heads score every anchor the same
        for layer in detector.scores.conv.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
    return detector


def build_method(kind, student, earlier_steps=0, **settings):
    card = ModelCard(classes=("a", "b"), resize=Square(side=128), threshold=0.5)
    context = MethodContext(student, TrainingData(classes=card.classes), card, 0, None, earlier_steps)
    return resolve_component(METHODS, ComponentConfig(kind=kind, **settings), "method")(context).train()


def build_target(boxes=((10, 20, 42, 50), (60, 60, 100, 90)), ignored=()):
    boxes, ignored = (torch.tensor(each, dtype=torch.float32).reshape(-1, 4) for each in (boxes, ignored))
    return Target(boxes, torch.arange(len(boxes)) % 2, ignored)


def generate_noise_images(kind, count=2):
    side = 300 if kind == "ssd" else 128
    return torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(1))


def build_batch(photos, targets=None, labelled=1):
    """A batch from the middle of a stage."""
    return Batch(photos, photos, targets or [build_target()], labelled, StepInfo(5, 0.5))


def limit_target_rows(monkeypatch, row_counts):
    """Each step's padded targets keep only so many rows for each image."""
    sample_batch = BatchSampler.sample_batch

    def sample_with_fewer_rows(batch_sampler, labelled, unlabelled, step_info, perturb):
        batch, rows = (
            sample_batch(batch_sampler, labelled, unlabelled, step_info, perturb),
            slice(row_counts[step_info.step]),
        )
        tensors = {name: getattr(batch.targets, name)[:, rows] for name in ("boxes", "classes", "ignored")}
        return replace(batch, targets=replace(batch.targets, **tensors))

    monkeypatch.setattr(BatchSampler, "sample_batch", sample_with_fewer_rows)
