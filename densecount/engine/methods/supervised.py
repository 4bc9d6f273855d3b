"""Supervised training, on labelled images only."""

from densecount.engine.methods.base import Method, MethodContext
from densecount.engine.methods.ema import ModelEma, compute_warmup_decay
from densecount.engine.models.detectors.base import Losses
from densecount.engine.transforms.batches import Batch
from densecount.recipes.schema import Fraction, Settings


class SupervisedSettings(Settings, frozen=True):
    ema_decay: Fraction = 0  # above 0, the EMA of the weights is saved instead of the final weights


class Supervised(Method):
    has_static_forward = True
    uses_unlabelled_images = False

    def __init__(self, settings: SupervisedSettings, context: MethodContext) -> None:
        super().__init__(context)
        self.ema_decay = settings.ema_decay
        self.ema_step_offset = 0  # the earlier steps that count towards the EMA's warm-up
        if self.ema_decay:
            self.teacher = ModelEma(self.student)

    def forward(self, batch: Batch) -> Losses:
        return self.student.compute_losses(self.student(batch.images), batch.targets)

    def finish_step(self, batch: Batch) -> None:
        if self.teacher:
            step = self.ema_step_offset + batch.step_info.step
            self.teacher.update_weights(compute_warmup_decay(step, self.ema_decay))
