from dataclasses import replace
from pathlib import Path

import pytest
import torch

from densecount.core.dataset import ImageInfo
from densecount.engine.training import teacher_trial
from densecount.engine.training.budget import Budget
from tests.evaluation.test_hold_out import create_data


@pytest.mark.parametrize(
    ("budget", "device_type", "pretrain_steps", "unlabelled_count", "requirement"),
    [
        (Budget(), "cpu", 5000, 10, None),
        (Budget(), "cpu", 5000, 9, "10 different unlabelled photos"),
        (Budget(minutes=10), "cpu", 500, 10, None),
        (Budget(minutes=10), "cpu", 5000, 10, "--minutes 50 or more"),
        (Budget(minutes=50), "cpu", 5000, 10, None),
        (Budget(minutes=10), "cuda", 5000, 10, None),
        (Budget(minutes=4), "cuda", 500, 10, "--minutes 5 or more"),
        (Budget(steps=1499), "cpu", 500, 10, "--steps 1500 or more"),
        (Budget(steps=1500), "cpu", 500, 10, None),
    ],
)
def test_the_trial_needs_unlabelled_images_and_twice_the_pretraining_steps(
    monkeypatch, budget, device_type, pretrain_steps, unlabelled_count, requirement
):
    monkeypatch.setattr(teacher_trial, "fetch_encoder_weights", lambda: None)
    monkeypatch.setattr(teacher_trial, "get_available_cpu_count", lambda: 2)
    monkeypatch.setattr(teacher_trial.devices, "get_half_precision", lambda _: None)
    data = replace(create_data([0], [0]), unlabelled=(ImageInfo(Path("a.jpg"), (9, 9)),) * unlabelled_count)
    hold_out, notice = teacher_trial.plan_hold_out(data, budget, torch.device(device_type), pretrain_steps)
    assert (hold_out is None) == bool(requirement)
    assert notice.partition(" needs ")[2] == (f"{requirement}." if requirement else "")


def test_copies_of_labelled_images_do_not_count_as_unlabelled_images():
    data = replace(create_data([0], [0]), unlabelled=(ImageInfo(Path("a.jpg"), (9, 9)),) * 10)
    data = replace(data, groups={Path("a.jpg"): "copies", data.labelled[0].path: "copies"})
    hold_out, notice = teacher_trial.plan_hold_out(data, Budget(steps=1), torch.device("cpu"), 1)
    assert (hold_out, "10 different unlabelled photos" in notice) == (None, True)
