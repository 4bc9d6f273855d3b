"""The feed and the labelled images that a stage samples."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from densecount.core.dataset import LabelledImage, TrainingData
from densecount.engine.training.planner import create_feed
from densecount.recipes.schema import Recipe
from densecount.rendering import render_scene
from densecount.rendering.sets import save_scene

EMPTY_SCENE_SIZE = (512, 384)
IMAGES_PER_EMPTY_SCENE = 6


class TrainingSet:
    """Consecutive stages share one if they can, and with it the feed's cache of decoded images."""

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        self._recipe = recipe
        self.feed = create_feed(recipe, data)

    def matches_recipe(self, recipe: Recipe) -> bool:
        return (recipe.feed, recipe.empty_scenes) == (self._recipe.feed, self._recipe.empty_scenes)

    def mix_images(self, labelled: Sequence[LabelledImage]) -> Sequence[LabelledImage]:
        """With empty scenes: fine-tuned on a few images alone, the starter model detects gravel as objects."""
        images = self.feed.balance_images(labelled)
        repeat_count = max(1, round(IMAGES_PER_EMPTY_SCENE * len(self._empty_scenes) / len(images)))
        return [*images] * repeat_count + self._empty_scenes

    @cached_property
    def _empty_scenes(self) -> list[LabelledImage]:
        self._scene_directory = tempfile.TemporaryDirectory()  # deleted with this object
        return [
            save_scene(render_scene(seed, "nothing", EMPTY_SCENE_SIZE), Path(self._scene_directory.name, f"{seed}.jpg"))
            for seed in range(self._recipe.empty_scenes)
        ]
