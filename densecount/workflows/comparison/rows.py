"""The rows of a comparison: the selected rows of the grid, and their baselines."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from densecount.engine.components import resolve_component
from densecount.engine.methods.base import Method
from densecount.engine.methods.kinds import METHODS
from densecount.errors import UsageError
from densecount.recipes.grid import Grid
from densecount.recipes.loading import load_recipe
from densecount.recipes.schema import Recipe


@dataclass(frozen=True)
class GridOptions:
    """The user's changes to a grid. An empty field keeps the grid's value."""

    row_names: Collection[str] = ()
    data_names: Collection[str] = ()
    seeds: Sequence[int] = ()
    overrides: Sequence[str] = ()
    sources: dict[str, Path] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ComparisonRow:
    name: str
    data_name: str
    recipe: Recipe | None  # None: published values only
    published: Sequence[float] | None = None
    is_pretrained: bool = False  # whether it scores the model that the recipe's last stage starts from


def select_rows(grid: Grid, grid_directory: Path, options: GridOptions) -> list[ComparisonRow]:
    """The grid's own rows, in the order of the table."""
    _validate_names("--row", options.row_names, [row.name for row in grid.rows])
    _validate_names("--data", options.data_names, grid.data)
    rows = []
    for row, data_name in grid.append_overrides(options.overrides).iterate_rows():
        if row.name in (options.row_names or [row.name]) and data_name in (options.data_names or [data_name]):
            # A trial would make the row's stages and step count depend on its result.
            recipe = load_recipe(row.recipe, [*row.set, "distillation=null"], grid_directory) if row.recipe else None
            rows.append(ComparisonRow(row.name, data_name, recipe, row.published.get(data_name)))
    return rows


def add_baseline_rows(rows: Sequence[ComparisonRow], *, may_add_supervised: bool) -> list[ComparisonRow]:
    """Rows that share a pretraining get a row for its model, and a supervised row if they have none."""
    groups: dict[tuple[str, str], dict[ComparisonRow, Recipe]] = {}
    for row in rows:
        if row.recipe and row.recipe.pretrain_share:
            key = row.data_name, row.recipe.model_dump_json(exclude={"name", "description", "ssl"})
            groups.setdefault(key, {})[row] = row.recipe
    baselines: dict[ComparisonRow, list[ComparisonRow]] = {}
    for (data_name, _), recipes in groups.items():
        first_row, recipe = next(iter(recipes.items()))
        suffix = f" ({first_row.name})" if sum(name == data_name for name, _ in groups) > 1 else ""
        baselines[first_row] = [ComparisonRow(f"Pretrained{suffix}", data_name, recipe, is_pretrained=True)]
        if may_add_supervised and all(map(_uses_unlabelled_images, recipes.values())):
            # The last stage keeps its schedule, and so its step count.
            supervised = recipe.model_copy(
                update={"ssl": recipe.ssl.model_copy(update={"method": recipe.pretrain.method})}
            )
            baselines[first_row].append(ComparisonRow(f"Supervised{suffix}", data_name, supervised))
    return [added_row for row in rows for added_row in (*baselines.get(row, ()), row)]


def _uses_unlabelled_images(recipe: Recipe) -> bool:
    return cast(type[Method], resolve_component(METHODS, recipe.ssl.method, "ssl.method").func).uses_unlabelled_images


def _validate_names(option: str, names: Collection[str], known_names: Collection[str]) -> None:
    if unknown_names := [name for name in names if name not in known_names]:
        raise UsageError(f"{option} {unknown_names[0]}: the grid has only {', '.join(dict.fromkeys(known_names))}.")
