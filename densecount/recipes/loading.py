"""Finding, merging and validating recipes."""

import difflib
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from densecount.core.bounded_yaml import load_bounded_yaml
from densecount.errors import UsageError
from densecount.recipes.schema import Recipe

DEFAULT_RECIPE = "dense"
NO_LABELS_RECIPE = "adapt"
RECIPE_DIRECTORY = Path(__file__).parent
ConfigTree = dict[str, Any]


def list_shipped_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.yaml"))


def load_recipe(source: str, overrides: Sequence[str] = (), directory: Path = Path()) -> Recipe:
    """Load a shipped recipe or a YAML file in `directory`, then apply overrides such as `ssl.batch=4`."""
    path = _locate_recipe(source, directory)
    tree = reduce(_merge_trees, map(_parse_override, overrides), _read_tree(path))
    return validate_config(Recipe, tree | {"name": path.stem})


def validate_config[Model: BaseModel](
    model: type[Model], tree: ConfigTree, prefix: str = "", kind: str = "recipe"
) -> Model:
    """Build `model`, or raise an error that names the invalid key. `prefix` is the key path of `tree`."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        # A misspelt key also causes a missing-key error, so unknown keys are reported first.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        key = prefix + ".".join(map(str, detail["loc"]))
        if detail["type"] != "extra_forbidden":
            raise UsageError(f"{kind.title()} key '{key}': {detail['msg'].removeprefix('Value error, ')}.") from error
        section: Any = model
        for name in detail["loc"][:-1]:
            section = getattr(section, "model_fields", {}).get(name)
            section = section and (*get_args(section.annotation), section.annotation)[0]  # of `Section | None`
        known_keys = list(getattr(section, "model_fields", ()))
        close_matches = difflib.get_close_matches(str(detail["loc"][-1]), known_keys, n=1)
        default_fix = f"use one of {', '.join(known_keys)}." if known_keys else "remove it."
        fix = f"did you mean '{close_matches[0]}'?" if close_matches else default_fix
        raise UsageError(f"Unknown {kind} key '{key}': {fix}") from error


def _locate_recipe(source: str, directory: Path) -> Path:
    if source in list_shipped_recipes():
        return RECIPE_DIRECTORY / f"{source}.yaml"
    if not (directory / source).is_file():
        raise UsageError(
            f"There is no recipe '{source}': give a YAML file or one of {', '.join(list_shipped_recipes())}."
        )
    return (directory / source).resolve()


def _read_tree(path: Path, child_paths: tuple[Path, ...] = ()) -> ConfigTree:
    if path in child_paths:
        raise UsageError(f"{path} extends itself: change its 'extends'.")
    tree = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise UsageError(f"{path} is not a recipe: it needs 'key: value' lines, such as 'extends: {DEFAULT_RECIPE}'.")
    parent = tree.pop("extends", None)
    return (
        tree
        if parent is None
        else _merge_trees(_read_tree(_locate_recipe(str(parent), path.parent), (*child_paths, path)), tree)
    )


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return load_bounded_yaml(text)
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def _parse_override(override: str) -> ConfigTree:
    key, separator, value = override.partition("=")
    if not separator:
        raise UsageError(f"--set {override} has no value: write it as key=value.")
    return reduce(lambda tree, name: {name: tree}, reversed(key.split(".")), parse_yaml(value, f"--set {override}"))


def _merge_trees(base: Any, changes: Any) -> Any:
    """Merge `changes` into `base`. A detector, feed or method of another kind inherits none of the old one's keys."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if changes.get("kind", base.get("kind")) != base.get("kind"):
        return changes
    return base | {key: _merge_trees(base.get(key), value) for key, value in changes.items()}
