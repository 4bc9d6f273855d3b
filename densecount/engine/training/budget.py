"""The limit on a training command, and its division between the stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from densecount.errors import UsageError

EXIT_SECONDS = 5  # the start-up and shutdown of the interpreter, which the command cannot time
# Under a deadline, a stage before the last ends at this multiple of its recipe's steps.
EARLY_END_FACTOR = 2
# The last stage's fixed costs are its first pseudo-labels, calibration and saving. It has at least the lesser of these.
MIN_FINAL_SECONDS, MIN_FINAL_FRACTION = 60, 0.25


@dataclass(frozen=True)
class StageLength:
    """A stage ends at whichever limit it reaches first. At least one is set."""

    step_limit: int | None
    end_seconds: float | None = None  # from the start of the command until the stage's model is saved

    @property
    def is_timed(self) -> bool:
        return self.end_seconds is not None


@dataclass(frozen=True)
class Budget:
    """The limit on all stages together. With neither field, the recipe and the data set each stage's length."""

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise UsageError("--minutes and --steps both set the length; give only one")
        for option, value in ("--minutes", self.minutes), ("--steps", self.steps):
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{option} cannot be {value:g}; give a number above 0")

    def allocate_lengths(self, fractions: Sequence[float], recipe_steps: Sequence[int]) -> list[StageLength]:
        """`fractions` are those of all stages but the last, which gets the remainder and at least one step."""
        if self.steps:
            step_counts: list[int] = []
            for fraction in fractions:
                step_counts.append(min(math.ceil(fraction * self.steps), self.steps - 1 - sum(step_counts)))
            return [*map(StageLength, step_counts), StageLength(self.steps - sum(step_counts))]
        if self.minutes:
            seconds = 60 * self.minutes - EXIT_SECONDS
            max_end_seconds = seconds - min(MIN_FINAL_SECONDS, MIN_FINAL_FRACTION * seconds)
            leading_lengths = (
                StageLength(EARLY_END_FACTOR * step_count, min(sum(fractions[: index + 1]) * seconds, max_end_seconds))
                for index, step_count in enumerate(recipe_steps[:-1])
            )
            return [*leading_lengths, StageLength(None, seconds)]
        return [*map(StageLength, recipe_steps)]
