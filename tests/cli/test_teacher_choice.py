"""The default `train-ssl`, which tries the large network as the teacher."""

import json
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from densecount.engine.methods import pseudo_labeler
from densecount.engine.methods.distillation import Distillation
from densecount.engine.training import runner, teacher_trial
from densecount.engine.training.calibration import Calibrator
from densecount.engine.training.steps import generate_steps
from densecount.engine.training.training_set import TrainingSet
from densecount.inference.card import HeldOutScores, ModelCard
from tests.cli.test_large_network import TOY_RECIPE
from tests.shapes import TINY_OVERRIDES, build_set_options, draw_shapes, write_shapes

OVERRIDES = build_set_options(*TINY_OVERRIDES, "distillation.method.teacher=toy.yaml")
COMMAND = "train-ssl", "--steps", 16, *OVERRIDES


@pytest.fixture(autouse=True)
def import_photos(run, monkeypatch):
    monkeypatch.setattr(teacher_trial, "MIN_STEPS", 16)
    monkeypatch.setattr(teacher_trial, "MIN_PRETRAIN_MULTIPLE", 0)
    monkeypatch.setattr(teacher_trial, "MIN_UNLABELLED_COUNT", 2)
    monkeypatch.setattr("densecount.workflows.promotion.PromotionCheck.get_rejection_reason", lambda *_: None)
    Path("toy.yaml").write_text(TOY_RECIPE)
    labelled, unlabelled = write_shapes(Path("photos"), range(3)), write_shapes(Path("more"), range(5, 7))
    assert run("import", labelled, "--unlabelled", unlabelled)[0] == 0


@pytest.fixture
def stub_encoder_download(monkeypatch):
    monkeypatch.setattr(teacher_trial, "fetch_encoder_weights", lambda: None)


def replace_held_out_aps(monkeypatch, *aps):
    """The stages that hold out images get these APs, in order."""
    remaining_aps, score_images = list(aps), Calibrator.score_held_out_images

    def score_with_fixed_ap(calibrator, card):
        scores = score_images(calibrator, card)
        return scores and HeldOutScores(**scores.model_dump() | {"AP": remaining_aps.pop(0), "error_percent": 5})

    monkeypatch.setattr(Calibrator, "score_held_out_images", score_with_fixed_ap)


def record_calls(monkeypatch, owner, name, describe_call):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(describe_call(*arguments)) or function(*arguments))
    return calls


def list_runs(run):
    return [
        (Path(row["model"]).parent.name, row["labelled"], row["state"]) for row in json.loads(run("runs", "--json")[1])
    ]


@pytest.mark.usefixtures("stub_encoder_download")
def test_a_better_large_network_teaches_and_no_scored_model_samples_the_held_out_image(run, monkeypatch):
    replace_held_out_aps(monkeypatch, 20, 30, 31)
    sampled = record_calls(
        monkeypatch, TrainingSet, "mix_images", lambda _, images: {each.path.name for each in images}
    )
    teachers = record_calls(monkeypatch, pseudo_labeler, "_label_image", lambda *each: each[2].card.training.stage)
    code, _, err = run(*COMMAND)
    assert code == 0, err
    assert list_runs(run) == [
        ("001-pretrain", 2, "finished"),
        ("003-teacher", 3, "finished"),
        ("004-ssl", 2, "current"),
    ]
    assert [len(names) for names in sampled] == [2, 2, 3, 2]
    assert sampled[0] == sampled[1] == sampled[3]
    assert teachers == ["teacher"] * 2
    assert "the unlabelled photos added +11.0 AP" in err


@pytest.mark.usefixtures("stub_encoder_download")
def test_no_copy_of_a_held_out_or_unseen_image_gets_pseudo_labels(run, monkeypatch):
    Path("copies").mkdir()
    for seed in range(3):
        draw_shapes(seed)[0].resize((100, 100)).save(f"copies/{seed}.jpg")
    sibling_names = [f"sibling{index}_jpg" for index in range(6)]
    for seed, name in enumerate(sibling_names * 2, 20):
        draw_shapes(seed)[0].save(f"copies/{name}.rf.{seed:032}.jpg")
    assert run("import", "--unlabelled", "copies")[0] == 0
    replace_held_out_aps(monkeypatch, 20, 30, 31)
    sampled = record_calls(
        monkeypatch, TrainingSet, "mix_images", lambda _, images: {each.path.stem for each in images}
    )
    queues = record_calls(monkeypatch, Distillation, "finish_stage", lambda method, _: method.queue)
    code, _, err = run(*COMMAND)
    assert code == 0, err
    copy_counts = Counter(image.path.name.split(".")[0] for image in queues[0])
    assert copy_counts.keys() & set("012") == sampled[0]
    assert {copy_counts[name] for name in sibling_names} == {0, 2}
    estimate = ModelCard.read_file(Path("runs/004-ssl/model")).training.estimate
    assert estimate.unseen_photos + estimate.rejected_photos == 2


@pytest.mark.usefixtures("stub_encoder_download")
def test_the_large_networks_export_delays_its_own_deadlines_and_not_the_last(run, monkeypatch):
    replace_held_out_aps(monkeypatch, 20, 30, 31)
    clock, start_times = SimpleNamespace(offset=0), []

    def simulate_slow_export(detector, background):
        clock.offset += 1000

    def record_start_time(session, start_time, _):
        start_times.append(start_time)
        return generate_steps(1)

    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + clock.offset))
    monkeypatch.setattr(runner, "prepare_export", simulate_slow_export)
    monkeypatch.setattr(runner, "_schedule_steps", record_start_time)
    assert run(*COMMAND)[0] == 0
    assert [round(each - start_times[0], -3) for each in start_times] == [0, 1000, 2000, 0]


@pytest.mark.usefixtures("stub_encoder_download")
def test_a_better_small_network_teaches_itself_on_all_labels(run, monkeypatch):
    replace_held_out_aps(monkeypatch, 30, 20)
    teachers = record_calls(monkeypatch, pseudo_labeler, "_label_image", lambda *each: each[2].card.training)
    code, _, err = run(*COMMAND)
    assert code == 0, err
    assert list_runs(run) == [("001-pretrain", 2, "finished"), ("003-ssl", 3, "current")]
    assert set(teachers) == {None}  # the stage's own average has no saved card
    assert sum(row["steps"] for row in json.loads(run("runs", "--json")[1])) == 16 - 2  # the trial's


@pytest.mark.usefixtures("stub_encoder_download")
def test_a_clearly_better_large_network_becomes_the_current_model(run, monkeypatch):
    replace_held_out_aps(monkeypatch, 20, 40, 31)
    err = run(*COMMAND)[2]
    assert ("003-teacher", 3, "current") in list_runs(run)
    assert f"To count faster, give --model {Path('runs/004-ssl/model').resolve()}." in err


@pytest.mark.usefixtures("stub_encoder_download")
def test_a_clearly_worse_student_does_not_become_the_current_model(run, monkeypatch):
    replace_held_out_aps(monkeypatch, 50, 47, 43)
    run(*COMMAND)
    assert ("001-pretrain", 2, "current") in list_runs(run)


@pytest.mark.usefixtures("stub_encoder_download")
def test_the_small_network_continues_if_the_encoder_cannot_be_read(run, monkeypatch, tmp_path):
    monkeypatch.setattr("densecount.engine.models.encoder.fetch_encoder_weights", lambda: tmp_path / "toy.yaml")
    code, _, err = run(*COMMAND, "--set", "distillation.method.teacher=large")
    assert (code, "weights are damaged" in err, list_runs(run)[-1]) == (0, True, ("003-ssl", 3, "current"))


def test_a_run_that_was_interrupted_offline_is_not_resumed_with_a_trial(run, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with monkeypatch.context() as patch:
        patch.setattr(pseudo_labeler, "_label_image", Mock(side_effect=KeyboardInterrupt))
        assert run(*COMMAND)[0] == 130
    monkeypatch.setattr(teacher_trial, "fetch_encoder_weights", lambda: None)
    replace_held_out_aps(monkeypatch, 30, 20)
    code, _, err = run(*COMMAND)
    assert (code, "starts from the beginning" in err) == (0, True), err


def test_offline_the_small_network_trains_on_all_labels_and_says_so(run, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    code, _, err = run(*COMMAND)
    assert (code, teacher_trial.OFFLINE_NOTICE in err) == (0, True)
    assert list_runs(run) == [("001-pretrain", 3, "finished"), ("002-ssl", 3, "current")]


@pytest.mark.parametrize("options", [("--steps", 15), ("--set", "distillation=null"), ("--set", "ssl.method.views=1")])
def test_a_short_run_or_one_with_its_own_ssl_settings_does_not_fetch_the_encoder(run, monkeypatch, options):
    monkeypatch.setattr(teacher_trial, "fetch_encoder_weights", lambda: pytest.fail("fetched the encoder"))
    code, _, err = run(*COMMAND, *options)
    is_short = "--steps" in options
    assert (code, "needs --steps 16 or more" in err) == (0, is_short)
    assert "The small network labelled the unlabelled photos." in err
    assert [name for name, *_ in list_runs(run)] == ["001-pretrain", "002-ssl"]
