"""The default method: a teacher labels the unlabelled images, and the student trains on them as on labelled ones.

The teacher labels one image every few steps, in rotation. Training therefore never pauses for a pass over all images,
and the cost does not grow with their number.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from densecount.core.dataset import LabelledImage, Labels
from densecount.engine.methods.base import PSEUDO_BOX_METRIC, MethodContext
from densecount.engine.methods.ema import get_float_tensors
from densecount.engine.methods.pseudo_labeler import PseudoLabelPolicy
from densecount.engine.methods.supervised import Supervised, SupervisedSettings
from densecount.engine.step_info import StepInfo
from densecount.engine.transforms.batches import Batch
from densecount.engine.transforms.feeds.class_balance import find_rare_classes
from densecount.inference.augmentation import TEST_TIME_AUGMENTATIONS
from densecount.recipes.schema import Fraction

EMPTY_POOL_LABELLING_RATE = 0.1  # images a step, while no image has a pseudo-box
MIN_POOL_IMAGE_COUNT = 3  # large images delay labelling only from this count, so that one cannot fill every batch
CHECKPOINT_LABEL_FIELDS = ("boxes", "classes", "crowd")


class LabellingSchedule(NamedTuple):
    warmup_image_count: int  # labelled at one a step, so that the batches are not filled from a few images for long
    samples_per_labelling: float  # unlabelled samples between two later images
    max_image_pixels: float  # an image with n times as many at the teacher's scale counts as n images


# Labelling is bound by the host, which is slow compared with a GPU's steps.
GPU_SCHEDULE = LabellingSchedule(warmup_image_count=512, samples_per_labelling=512, max_image_pixels=1_300_000)


class PseudoBoxSettings(SupervisedSettings, frozen=True):
    ema_decay: float = Field(0.995, gt=0, le=1)
    object_score: float = Field(0.5, gt=0, le=1)  # the minimum score of a pseudo-box
    ignore_score: Fraction = 0.25  # boxes from this score up to `object_score` are neither objects nor background
    views: int = Field(4, ge=1, le=1 + len(TEST_TIME_AUGMENTATIONS))
    samples_per_labelling: PositiveFloat | None = None  # unlabelled samples per labelled image. None: from the device
    start_share: Fraction = 0.5  # the maximum weight of the stage's initial model in the saved average
    pool: PositiveInt = 400  # training uses this many of the most recently labelled images


class PseudoBoxes(Supervised):
    uses_unlabelled_images = True
    has_slow_teacher = False
    cpu_schedule = LabellingSchedule(warmup_image_count=16, samples_per_labelling=64, max_image_pixels=1_300_000)

    def __init__(self, settings: PseudoBoxSettings, context: MethodContext) -> None:
        super().__init__(settings, context)
        self.settings = settings
        self.labeler = context.get_pseudo_labeler(self.get_trained_detector())
        # A teacher whose scores are all low would never produce an object, so both thresholds are scaled to it.
        score_scale = min(1, self.labeler.card.interpolate_score(0.5) / settings.object_score)
        self.policy = PseudoLabelPolicy(
            object_score=score_scale * settings.object_score,
            ignore_score=score_scale * settings.ignore_score,
            view_count=settings.views,
            rare_classes=list(find_rare_classes(context.data.labelled)),
            rejects_out_of_distribution=True,
            screens_tiles=self.has_slow_teacher,
        )
        images = context.data.unlabelled
        self.queue = [images[index] for index in np.random.default_rng(context.seed).permutation(len(images))]
        self.pool: deque[LabelledImage] = deque(maxlen=min(settings.pool, len(images)))
        self.pseudo_labelled_count = 0
        # The number of images due is negative for some steps after a large image, or after a GPU's whole group.
        self.due_count = 0.0
        self.group_size = min(self.labeler.group_size, len(images))
        self.schedule = schedule = self.cpu_schedule if self.labeler.group_size == 1 else GPU_SCHEDULE
        self.warmup_steps, self.is_warmup = min(schedule.warmup_image_count, settings.pool, len(images)), True
        self.samples_per_labelling = settings.samples_per_labelling or schedule.samples_per_labelling
        self.initial_weights = [weight.clone() for weight in get_float_tensors(self.student)]
        self.earlier_steps = context.earlier_steps
        # A new warm-up would replace the converged teacher with a student that the optimiser's restart has perturbed.
        self.ema_step_offset = context.earlier_steps if settings.start_share else 0

    def prepare_step(self, step_info: StepInfo) -> None:
        self.is_warmup = step_info.step < self.warmup_steps
        if self.is_warmup or not self.unlabelled:
            self.due_count += 1 if self.is_warmup else EMPTY_POOL_LABELLING_RATE
        while self.due_count >= 1 and self.needs_labelling():
            self.due_count -= self.group_size
            indices = range(self.pseudo_labelled_count, self.pseudo_labelled_count + self.group_size)
            images = [self.queue[index % len(self.queue)] for index in indices]
            for labels in self.labeler.label_images(images, self.policy):
                self._add_to_pool(labels)
                if len(self.unlabelled) >= MIN_POOL_IMAGE_COUNT:
                    pixel_count = self.labeler.compute_input_area(self.pool[-1])
                    self.due_count -= max(0, pixel_count / self.schedule.max_image_pixels - 1)

    def needs_labelling(self) -> bool:
        return bool(self.queue)

    def finish_step(self, batch: Batch) -> None:
        super().finish_step(batch)
        self.due_count += (len(batch.images) - batch.labelled_count) / self.samples_per_labelling

    def is_warming_up(self) -> bool:
        return self.is_warmup

    def get_metrics(self) -> dict[str, float]:
        box_counts = [np.count_nonzero(~image.labels.crowd) for image in self.pool]
        return {PSEUDO_BOX_METRIC: float(np.mean(box_counts))} if box_counts else {}

    def get_warnings(self) -> list[str]:
        if self.unlabelled or not self.queue:
            return []
        threshold = f"object_score={self.policy.object_score:.2g}"
        return [
            f"No pseudo-label scored above {threshold} in {len(self.pool)} unlabelled photos, so they had no effect."
        ]

    def finish_stage(self, step_count: int) -> None:
        """Self-training amplifies its own errors. Averaging with the initial weights reduces them."""
        fraction = min(self.settings.start_share, self.earlier_steps / max(self.earlier_steps + step_count, 1))
        for weight, initial_weight in zip(
            get_float_tensors(self.get_trained_detector()), self.initial_weights, strict=True
        ):
            weight.lerp_(initial_weight, fraction)

    def get_checkpoint_state(self) -> dict[str, Tensor]:
        arrays = {"counters": np.array([self.pseudo_labelled_count - len(self.pool), len(self.pool), self.due_count])}
        for index, image in enumerate(self.pool):
            arrays |= {f"{index}/{name}": getattr(image.labels, name) for name in CHECKPOINT_LABEL_FIELDS}
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def load_checkpoint_state(self, state: Mapping[str, Tensor]) -> None:
        evicted_count, pool_size, self.due_count = state["counters"].tolist()
        self.pseudo_labelled_count = int(evicted_count)
        self.pool.clear()
        for index in range(int(pool_size)):
            self._add_to_pool(
                Labels.from_arrays(*(state[f"{index}/{name}"].numpy() for name in CHECKPOINT_LABEL_FIELDS))
            )

    def _add_to_pool(self, labels: Labels) -> None:
        """Append the next image of the queue to the pool, with `labels`."""
        image = self.queue[self.pseudo_labelled_count % len(self.queue)]
        self.pseudo_labelled_count += 1
        self.pool.append(LabelledImage(image.path, image.size, labels))
        # An image without a confident box may be a failure of the teacher, so it is not used as background.
        self.unlabelled = [image for image in self.pool if not image.labels.crowd.all()]
