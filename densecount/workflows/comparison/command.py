"""Planning every run of a grid, then training and scoring those that are not complete."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from densecount.core.files import write_text_atomically
from densecount.core.reporting import Reporter
from densecount.engine.devices import choose_device
from densecount.engine.distributed import DistributedContext
from densecount.engine.training.budget import EXIT_SECONDS, Budget
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.evaluation.comparison import ComparisonTable, RunResult, TableRow
from densecount.recipes.grid import GridData, load_grid
from densecount.workflows.comparison.estimates import TimeEstimator, format_duration
from densecount.workflows.comparison.files import format_subset_stem, save_table
from densecount.workflows.comparison.rows import ComparisonRow, GridOptions, add_baseline_rows, select_rows
from densecount.workflows.comparison.runs import ComparisonRun, compute_digest
from densecount.workflows.comparison.sources import read_grid_index, summarise_dataset
from densecount.workspace.index import Index
from densecount.workspace.label_ratio import LabelRatio
from densecount.workspace.settings import Workspace

REFERENCE_STEPS = 1000  # of the plans that are timed for --minutes


def run_comparison(
    workspace: Workspace,
    grid_source: str,
    options: GridOptions = GridOptions(),
    budget: Budget = Budget(),
    device: str = "auto",
    reporter: Reporter = Reporter(),
    start_time: float | None = None,
) -> tuple[ComparisonTable, Path]:
    """Returns the table and its Markdown file. `budget.steps` is for each run, `budget.minutes` for all runs."""
    deadline = (start_time or time.monotonic()) + 60 * (budget.minutes or math.inf) - EXIT_SECONDS
    grid, grid_directory = load_grid(grid_source)
    rows, seeds = select_rows(grid, grid_directory, options), dict.fromkeys(options.seeds or grid.seeds)
    is_whole_grid = len(rows) == len(list(grid.iterate_rows())) and set(seeds) == set(grid.seeds)
    if grid.baselines and budget.steps != 1:  # a single step leaves none for pretraining
        rows = add_baseline_rows(rows, may_add_supervised=not options.row_names)
    distributed, directory = DistributedContext(choose_device(device, reporter)), workspace.root / "compare"

    @cache
    def read_index(data: GridData) -> Index:
        return read_grid_index(workspace, data, options.sources, grid_directory, reporter)

    def plan_runs(steps: int | None) -> list[ComparisonRun]:
        """Planning validates each recipe, so an invalid last row fails before the first row trains."""
        runs = []
        for seed in seeds:
            for row in rows:
                if row.recipe:
                    data = grid.data[row.data_name]
                    index = read_index(data)
                    training_data = index.get_training_data(LabelRatio(data.ratio, seed))
                    request = TrainingRequest(row.recipe, training_data, budget=Budget(steps=steps), seed=seed)
                    runs.append(ComparisonRun(row, resolve_plan(request, distributed), index, directory / "runs"))
        return runs

    estimator, steps = TimeEstimator(), budget.steps
    if budget.minutes and any(row.recipe for row in rows):
        steps = _fit_step_count(plan_runs(REFERENCE_STEPS), budget.minutes, deadline, estimator, directory)
        reporter.report_message(f"--minutes {budget.minutes:g} gives each run {steps:,} steps.")
    runs = plan_runs(steps)
    results = _execute_runs(runs, lambda run: run.compute_result(workspace, reporter), estimator, deadline, reporter)
    first_runs = {run.row.data_name: run for run in runs if run.seed == runs[0].seed}
    datasets = {
        name: summarise_dataset(workspace, grid.data[name], run.index, run.plan.request.data)
        for name, run in first_runs.items()
    }
    table_rows = [TableRow(row.name, row.data_name, results[row], row.published) for row in rows]
    table = ComparisonTable(grid.description, grid.metrics, table_rows, datasets)
    stem = grid.name if is_whole_grid else format_subset_stem(grid.name, options)
    return table, save_table(table, directory, stem, steps, options)


def _fit_step_count(
    reference_runs: Sequence[ComparisonRun], minutes: float, deadline: float, estimator: TimeEstimator, directory: Path
) -> int:
    """The count is saved: a second measurement would differ, and the same command could then not resume."""
    run_names = [path.name for run in reference_runs for path in run.directories.values()]
    key = compute_digest(minutes, reference_runs[0].plan.distributed.device.type, run_names)
    path = directory / "runs" / f"{key}.steps"
    if not path.exists():
        write_text_atomically(path, str(estimator.compute_step_count(reference_runs, REFERENCE_STEPS, deadline)))
    return int(path.read_bytes())


def _execute_runs(
    runs: Sequence[ComparisonRun],
    compute_result: Callable[[ComparisonRun], RunResult],
    estimator: TimeEstimator,
    deadline: float,
    reporter: Reporter,
) -> dict[ComparisonRow, list[RunResult]]:
    """`runs` are ordered by seed. A seed that would pass `deadline` is omitted whole, so all rows keep equal seeds."""
    pending_count = sum(bool(run.list_pending_stages()) for run in runs)
    reporter.report_message(f"Runs: {len(runs):,}, with {pending_count:,} to train.")
    total_seconds = estimator.estimate_seconds(runs)
    if pending_count:
        reporter.report_message(f"They should take about {format_duration(total_seconds)}.")
    results: dict[ComparisonRow, list[RunResult]] = defaultdict(list)
    start_time, has_trained = time.monotonic(), False
    for position, run in enumerate(runs):
        if run.list_pending_stages():
            remaining_seconds = estimator.estimate_seconds(runs[position:])
            completed_seconds = total_seconds - remaining_seconds
            correction = (time.monotonic() - start_time) / completed_seconds if has_trained else 1
            if has_trained and run.seed != runs[position - 1].seed:
                seed_seconds = estimator.estimate_seconds([other for other in runs if other.seed == run.seed])
                if time.monotonic() + correction * seed_seconds > deadline:
                    reporter.report_message(
                        f"--minutes leaves no time for seed {run.seed}. Run the command again to add it."
                    )
                    break
            reporter.report_message(
                f"{run.row.name}, {run.row.data_name}, seed {run.seed}: run {position + 1} of {len(runs)}, "
                f"with about {format_duration(correction * remaining_seconds)} left in all."
            )
            has_trained = True
        results[run.row].append(compute_result(run))
    return results
