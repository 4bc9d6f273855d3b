import pytest

from densecount.engine.training import steps
from densecount.engine.training.budget import Budget, StageLength


def test_the_last_step_ends_before_the_deadline(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(steps.time, "monotonic", lambda: clock[0])
    progress_values = []
    for step_info in steps.generate_timed_steps(110):
        progress_values.append(step_info.progress)
        clock[0] += 3
    assert progress_values == pytest.approx([0, 0.3, 0.6])


def test_a_stage_that_reaches_its_step_limit_completes_its_schedule(monkeypatch):
    monkeypatch.setattr(steps.time, "monotonic", lambda: 100)
    assert [step_info.progress for step_info in steps.generate_timed_steps(110, step_limit=4)] == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        (Budget(), [(10,), (20,), (30,)]),
        (Budget(steps=9), [(5,), (3,), (1,)]),
        (Budget(steps=2), [(1,), (0,), (1,)]),
        (Budget(minutes=1.75), [(20, 50), (40, 75), (None, 100)]),
    ],
)
def test_a_budget_is_divided_between_three_stages(budget, expected):
    assert budget.allocate_lengths([0.5, 0.25], [10, 20, 30]) == [StageLength(*limits) for limits in expected]


@pytest.mark.parametrize(("minutes", "expected_seconds"), [(1, 13.75), (5, 60), (20, 119.5)])
def test_the_last_stage_keeps_a_minute_or_a_quarter_of_a_shorter_budget(minutes, expected_seconds):
    first, last = Budget(minutes=minutes).allocate_lengths([0.9], [100, 100])
    assert last.end_seconds - first.end_seconds == pytest.approx(expected_seconds)
