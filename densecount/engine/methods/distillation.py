"""Training on the pseudo-labels of another network, which an earlier stage trains on the labelled images."""

from pydantic import Field

from densecount.engine.methods.pseudo_boxes import LabellingSchedule, PseudoBoxes, PseudoBoxSettings
from densecount.recipes.schema import Fraction


class DistillationSettings(PseudoBoxSettings, frozen=True):
    teacher: str = "large"  # a recipe's name or file. Its `pretrain` stage trains the teacher
    teacher_share: float = Field(0.2, gt=0, lt=1)  # like `pretrain_share`
    object_score: float = Field(0.35, gt=0, le=1)
    ignore_score: Fraction = 0.35  # with ignored regions, the student scores parts of objects almost as high as objects
    views: int = Field(1, ge=1, le=4)
    start_share: Fraction = 0


class Distillation(PseudoBoxes):
    # The student inherits the teacher's false positives, which the memorised training images do not show.
    min_threshold_ratio = 0.42
    has_slow_teacher = True
    # Labelling an image takes as long as ten steps, and a student of 500 steps gains nothing from more than 16 images.
    cpu_schedule = LabellingSchedule(warmup_image_count=10, samples_per_labelling=192, max_image_pixels=500_000)

    def needs_labelling(self) -> bool:
        """The teacher is fixed, so no image is labelled again while the pool holds them all."""
        return len(self.pool) < len(self.queue)
