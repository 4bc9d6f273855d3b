"""The example head's training samples: windows of encoded scenes, each with examples of one of the scene's classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from densecount.core.boxes import Boxes, compute_areas, compute_centres
from densecount.core.dataset import Labels
from densecount.engine.models.detectors.padded_targets import PaddedTargets
from densecount.engine.models.encoder import COARSE_STRIDE
from densecount.engine.models.example_matching import (
    MAP_STRIDES,
    ExampleQuery,
    FeatureMaps,
    compute_cell_statistics,
    pool_descriptors,
)
from densecount.rendering.objects import ObjectScene

WINDOW_SIDE = 160
MIN_OBJECT_VISIBILITY = 0.35  # a less visible object is neither a target nor background
MIN_EXAMPLE_VISIBILITY = 0.6
MIN_EXAMPLE_SIZE, MAX_EXAMPLE_SIZE = 16, 56
MAX_EXAMPLES_PER_CLASS = 24
EXAMPLE_COUNTS = (1, 1, 2, 3, 3, 3, 3, 3, 3, 4)
# A user's boxes are imprecise. The looseness is a log factor that a class's boxes share, and the jitter is per box.
LOOSENESS_MEAN, LOOSENESS_DEVIATION, BOX_JITTER = 0.05, 0.13, 0.06
UNCONDITIONED_FRACTION = 0.08  # of samples that have no examples, and whose targets are all objects
ABSENT_FRACTION = 0.04  # of samples whose examples are from another scene, and which have no targets


class ClassExamples(NamedTuple):
    class_index: int
    descriptors: Tensor
    sides: Tensor


@dataclass(frozen=True, eq=False)
class EncodedScene:
    scene: ObjectScene
    maps: FeatureMaps  # in float16
    statistics: tuple[Tensor, Tensor]
    examples: list[ClassExamples]  # of the classes that have an eligible object

    @classmethod
    def from_maps(cls, scene: ObjectScene, maps: FeatureMaps, rng: Generator) -> Self:
        sizes, examples = np.sqrt(compute_areas(scene.boxes)), []
        is_eligible = (
            (scene.visibility > MIN_EXAMPLE_VISIBILITY) & (sizes > MIN_EXAMPLE_SIZE) & (sizes < MAX_EXAMPLE_SIZE)
        )
        for class_index in np.unique(scene.classes[is_eligible]).tolist():
            boxes = rng.permutation(scene.boxes[is_eligible & (scene.classes == class_index)])[:MAX_EXAMPLES_PER_CLASS]
            drawn = torch.from_numpy(_perturb_boxes(boxes, rng))
            examples.append(
                ClassExamples(class_index, pool_descriptors(maps, drawn).half(), drawn[:, 2:] - drawn[:, :2])
            )
        return cls(scene, FeatureMaps(*(level.half() for level in maps)), compute_cell_statistics([maps]), examples)


class TaskBatch(NamedTuple):
    maps: FeatureMaps
    query: ExampleQuery
    is_conditioned: Tensor
    targets: PaddedTargets


def sample_task_batch(
    scenes: Sequence[EncodedScene], batch_size: int, rng: Generator, device: torch.device
) -> TaskBatch:
    """Every scene must have examples."""
    windows, queries, is_conditioned, labels = zip(*(_sample_task(scenes, rng) for _ in range(batch_size)), strict=True)
    return TaskBatch(
        FeatureMaps(
            *(
                torch.stack(levels).to(device, torch.float32).permute(0, 3, 1, 2)
                for levels in zip(*windows, strict=True)
            )
        ),
        ExampleQuery(*(torch.stack(values).to(device) for values in zip(*queries, strict=True))),
        torch.tensor(is_conditioned, device=device),
        PaddedTargets.from_labels(labels).to_device(device),
    )


def _sample_task(scenes: Sequence[EncodedScene], rng: Generator) -> tuple[list[Tensor], ExampleQuery, bool, Labels]:
    encoded = scenes[int(rng.integers(len(scenes)))]
    source = scenes[int(rng.integers(len(scenes)))] if rng.random() < ABSENT_FRACTION else encoded
    # Rare classes are sampled less, since most of their windows are empty.
    weights = np.sqrt([len(examples.sides) for examples in source.examples])
    examples = source.examples[rng.choice(len(weights), p=weights / weights.sum())]
    capacity = max(EXAMPLE_COUNTS)
    rows = np.resize(rng.permutation(len(examples.sides)), capacity).tolist()
    is_example = torch.arange(capacity) < min(rng.choice(EXAMPLE_COUNTS), len(examples.sides))
    query = ExampleQuery(examples.descriptors[rows].float(), is_example, examples.sides[rows], *source.statistics)

    scene, is_conditioned = encoded.scene, rng.random() >= UNCONDITIONED_FRACTION
    x, y = COARSE_STRIDE * rng.integers((len(scene.pixels) - WINDOW_SIDE) // COARSE_STRIDE + 1, size=2)
    window = [
        level[0, :, y // stride : (y + WINDOW_SIDE) // stride, x // stride : (x + WINDOW_SIDE) // stride].permute(
            1, 2, 0
        )
        for level, stride in zip(encoded.maps, MAP_STRIDES, strict=True)
    ]
    boxes = scene.boxes - np.array([x, y, x, y], np.float32)
    is_target = (scene.classes == examples.class_index) & (source is encoded) | (not is_conditioned)
    is_target &= ((boxes[:, 2:] > 0) & (boxes[:, :2] < WINDOW_SIDE)).all(1)
    is_outside = (np.abs(compute_centres(boxes) - WINDOW_SIDE / 2) >= WINDOW_SIDE / 2).any(1)
    is_ignored = is_outside | (scene.visibility < MIN_OBJECT_VISIBILITY)
    return window, query, is_conditioned, Labels.from_arrays(boxes[is_target], crowd=is_ignored[is_target])


def _perturb_boxes(boxes: Boxes, rng: Generator) -> Boxes:
    sides = (boxes[:, 2:] - boxes[:, :2]) * np.exp(rng.normal(LOOSENESS_MEAN, LOOSENESS_DEVIATION))
    centres = compute_centres(boxes) + sides * rng.normal(0, BOX_JITTER, sides.shape)
    sides *= np.exp(rng.normal(0, BOX_JITTER, sides.shape))
    return np.hstack([centres - sides / 2, centres + sides / 2]).astype(np.float32)
