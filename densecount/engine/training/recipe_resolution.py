"""Filling in a loaded recipe's settings that depend on the weights or the device."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from densecount.core.dataset import LabelledImage, Labels
from densecount.core.overlaps import match_boxes
from densecount.engine.components import resolve_component
from densecount.engine.models.detectors.dense import WEIGHT_SHAPE_SETTINGS
from densecount.engine.models.detectors.kinds import DETECTORS
from densecount.inference.card import CARD_FILE, GRAPH_FILE, STARTER_DIRECTORY, ModelCard
from densecount.inference.onnx_backend import OnnxBackend
from densecount.inference.predictor import Predictor
from densecount.inference.resize import ObjectScale
from densecount.recipes.loading import load_recipe
from densecount.recipes.schema import STAGE_NAMES, ComponentConfig, Recipe

STARTER_TRIAL_IMAGE_COUNT = 8
# The starter's weights learn round objects faster than ImageNet's do, and other objects worse.
MIN_STARTER_RECALL = 0.3


def resolve_recipe(recipe: Recipe, labelled: Sequence[LabelledImage], device_type: str) -> Recipe:
    """Resolves `detector.weights=auto`, `fixed_statistics`, `train_encoder`, `feed.object_size` and `empty_scenes`."""
    if recipe.detector.kind == "large":
        recipe = _resolve_encoder_training(recipe, device_type)
    settings = resolve_component(DETECTORS, recipe.detector, "detector").args[0]
    recipe, detector = _inherit_object_size(recipe, Path(settings.weights)), recipe.detector.model_dump()
    if settings.weights == "auto":
        images = [(image.path, image.labels) for image in labelled if len(image.labels.objects)]
        is_starter_suitable = _has_starter_architecture(settings) and _has_starter_recall(
            *images[:STARTER_TRIAL_IMAGE_COUNT]
        )
        detector["weights"] = STARTER_DIRECTORY.name if is_starter_suitable else "imagenet"
    if detector.get("weights") != STARTER_DIRECTORY.name or recipe.detector.kind != "dense":
        return recipe.model_copy(update={"detector": ComponentConfig(**detector), "empty_scenes": 0})
    # The starter's batch statistics come from thousands of scenes, and are better than those of a few images.
    return recipe.model_copy(update={"detector": ComponentConfig.model_validate({"fixed_statistics": True} | detector)})


def _resolve_encoder_training(recipe: Recipe, device_type: str) -> Recipe:
    """By default only a GPU trains the encoder, and its features then cannot be cached."""
    tree = recipe.model_dump()
    if tree["detector"].setdefault("train_encoder", device_type != "cpu"):
        for name in STAGE_NAMES:
            if tree[name]["method"]["kind"] == "cached_features":
                tree[name]["method"] = {"kind": "supervised"}
    return Recipe.model_validate(tree)


def _inherit_object_size(recipe: Recipe, model_directory: Path) -> Recipe:
    """Training from a saved model keeps its `object_size`, unless the recipe sets one."""
    resize = ModelCard.read_file(model_directory).resize if (model_directory / CARD_FILE).is_file() else None
    if not isinstance(resize, ObjectScale) or recipe.feed.kind != "crops":
        return recipe
    feed = {"object_size": resize.object_size} | recipe.feed.model_dump()
    return recipe.model_copy(update={"feed": ComponentConfig.model_validate(feed)})


def _has_starter_architecture(settings: object) -> bool:
    starter = resolve_component(DETECTORS, load_recipe("starter").detector, "detector").args[0]
    return type(settings) is type(starter) and all(
        getattr(settings, key) == getattr(starter, key) for key in WEIGHT_SHAPE_SETTINGS
    )


@lru_cache  # each stage of each plan calls it with the same images
def _has_starter_recall(*images: tuple[Path, Labels]) -> bool:
    predictor = Predictor(
        ModelCard.read_file(STARTER_DIRECTORY).model_copy(update={"packed": False}),
        OnnxBackend(STARTER_DIRECTORY / GRAPH_FILE),
    )
    match_count = sum(
        len(match_boxes(labels.objects.boxes, predictor.detect_objects(path).boxes, 0.5)[0]) for path, labels in images
    )
    return match_count >= MIN_STARTER_RECALL * sum(len(labels.objects) for _, labels in images)
