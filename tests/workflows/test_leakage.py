import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from densecount.core.files import compute_file_digest
from densecount.core.reporting import Reporter
from densecount.core.splits import DatasetSplit
from densecount.errors import UsageError
from densecount.inference.card import STARTER_DIRECTORY, ModelCard
from densecount.inference.training_images import TRAINING_IMAGES_FILE, TrainingImages, collect_training_images
from densecount.workflows.cross_validation import split_folds
from densecount.workflows.datasets import import_images, open_index
from densecount.workflows.evaluation import TRAINED_ON_FLAG, score_test_images
from densecount.workflows.leakage import find_trained_images
from densecount.workspace.image_hashes import ImageHashes
from densecount.workspace.index import Index
from densecount.workspace.settings import Workspace
from densecount.workspace.signatures import MAX_HASH_DISTANCE, compute_hash_distance, inspect_image
from tests.coco_samples import write_coco_labels
from tests.fake_training import install_fake_training, train_model
from tests.shapes import CLASSES, draw_shapes, write_shapes


@pytest.fixture(autouse=True)
def workspace(run, tmp_path, monkeypatch):
    install_fake_training(monkeypatch, tmp_path)
    workspace = Workspace(tmp_path)
    write_shapes(Path("set/train"), [0, 1])
    write_shapes(Path("set/valid"), [2])
    write_shapes(Path("set/test"), [4])
    import_images(workspace, Path("set"), unlabelled=write_shapes(Path("plain"), [3]))
    return workspace


def write_copies(directory, seeds_by_name):
    """Resized and re-saved as JPEG."""
    directory.mkdir()
    for name, seed in seeds_by_name.items():
        draw_shapes(seed)[0].resize((96, 96), Image.Resampling.LANCZOS).save(directory / name, quality=80)
    rows = {name: draw_shapes(seed)[1] for name, seed in seeds_by_name.items()}
    write_coco_labels(directory / "annotations.json", rows, CLASSES, (128, 128))
    return directory


def run_evaluation(run, *arguments):
    code, out, err = run(*arguments, "--json")
    assert code == 0, err
    result = json.loads(out)
    return result["photos"], result["left_out"]["trained_on"], result["trained_on"]


@pytest.mark.parametrize("directory", [".", "elsewhere"])
@pytest.mark.parametrize(("stage", "expected"), [("pretrain", (3, 3, False)), ("ssl", (2, 4, False))])
def test_copies_of_labelled_validation_and_unlabelled_images_are_excluded(run, workspace, directory, stage, expected):
    model = train_model(workspace, stage)
    copies = write_copies(Path("copies"), {f"copy-{seed}.jpg": seed for seed in range(6)})
    assert run_evaluation(run, "-C", directory, "eval", copies, "--model", model) == expected


def test_a_training_score_is_flagged_and_is_not_recorded_on_the_card(run, workspace):
    model = train_model(workspace)
    other_workspace = Workspace(Path("other"))
    import_images(other_workspace, write_shapes(Path("new"), [7]), test=Path("set/train"))
    other_workspace.set_current_model(model)
    assert run_evaluation(run, "-C", "other", "eval") == (2, 0, True)
    assert TRAINED_ON_FLAG in run("-C", "other", "eval", "--report", "report.html")[1]
    assert TRAINED_ON_FLAG in Path("report.html").read_text("utf-8")
    assert ModelCard.read_file(model).measured is None
    with pytest.raises(UsageError, match="trained on every test photo"):
        score_test_images(other_workspace, open_index(other_workspace), model, "cpu", Reporter())
    assert TRAINED_ON_FLAG not in run("eval")[1]
    assert ModelCard.read_file(model).measured


def test_a_model_inherits_the_images_of_its_initial_model(run, workspace):
    other_workspace = Workspace(Path("other"))
    import_images(other_workspace, write_shapes(Path("new"), [7]), test=write_shapes(Path("mixed"), [0, 8]))
    train_model(other_workspace, initial_model=train_model(workspace))
    assert run_evaluation(run, "-C", "other", "eval") == (1, 1, False)


def test_cross_validation_excludes_the_images_of_the_initial_model(run, workspace):
    model = train_model(workspace, "pretrain")
    import_images(workspace, write_shapes(Path("new"), [7, 8]))
    train_model(workspace, "pretrain", model)
    assert run_evaluation(run, "eval", "--cross-validate", "--folds", 2, "--steps", 1) == (2, 2, False)


def test_roboflow_siblings_share_a_fold_and_are_excluded(run, workspace):
    names = {f"{'ab'[seed % 2]}_jpg.rf.{seed:032}.jpg": seed for seed in range(10, 16)}
    other_workspace = Workspace(Path("other"))
    import_images(other_workspace, write_copies(Path("augmented"), names))
    folds = split_folds(open_index(other_workspace).get_training_data(None), 5)
    assert sorted("".join(image.path.name[0] for image in held_out) for _, held_out in folds) == ["aaa", "bbb"]
    train_model(other_workspace)
    siblings = write_copies(Path("siblings"), {f"a_jpg.rf.{20:032}.jpg": 20, f"c_jpg.rf.{21:032}.jpg": 21})
    assert run_evaluation(run, "-C", "other", "eval", siblings) == (1, 1, False)


def test_the_list_holds_no_names_and_count_does_not_read_it(run, workspace):
    path = train_model(workspace) / TRAINING_IMAGES_FILE
    images = json.loads(path.read_bytes())["images"]
    assert [set(image) for image in images] == [{"id", "digests", "likeness", "sketch", "short_side"}] * 4
    path.write_text("{")
    assert run("count", "plain")[0] == 0
    code, _, err = run("eval")
    assert (code, f"{TRAINING_IMAGES_FILE} is missing or damaged" in err) == (1, True)


def test_a_format_1_model_falls_back_to_its_workspace(run):
    shutil.copytree(Path(__file__).parents[1] / "format_1", "saved")
    shutil.copytree("saved/labelled", "edited")
    for path in Path("edited").glob("*.png"):
        Image.open(path).copy().save(path, compress_level=1)
    assert run_evaluation(run, "-C", "saved", "eval", "edited")[1:] == (0, True)
    assert run_evaluation(run, "-C", "saved", "eval") == (1, 0, False)


def test_training_images_are_listed_without_reading_unchanged_files(workspace, monkeypatch):
    entries = open_index(workspace).entries
    images = [entry.image for entry in entries]
    with monkeypatch.context() as patch:
        patch.setattr("hashlib.file_digest", lambda *_: pytest.fail("an image was hashed"))
        assert len(collect_training_images(images, entries, None).images) == 5
    draw_shapes(50)[0].save(images[0].path)
    [image] = collect_training_images(images[:1], entries, None).images
    assert image.digests == (compute_file_digest(images[0].path),) != entries[0].digests


def test_a_model_that_starts_from_the_starter_lists_all_its_images():
    assert collect_training_images([], [], STARTER_DIRECTORY).is_complete


def test_a_copy_is_recognised_by_the_hash_of_a_migrated_record_whose_file_is_missing(workspace):
    index = open_index(workspace)
    record = index.get_labelled_entries(DatasetSplit.TRAIN)[0]
    copy, unseen = map(inspect_image, sorted(write_copies(Path("copies"), {"a.jpg": 0, "b.jpg": 50}).glob("*.jpg")))
    assert 0 < compute_hash_distance(record, copy) <= MAX_HASH_DISTANCE
    record.image.path.unlink()
    migrated = index.replace_records([replace(stored_record, thumbnail=b"") for stored_record in index.records])
    training = TrainingImages(images=(), is_complete=False)
    assert find_trained_images(training, migrated, [copy, unseen]) == [True, False]


def test_eval_warns_if_neither_model_nor_workspace_lists_the_training_images(run, workspace):
    assert run("pretrain", "--steps", 1)[0] == 0
    model = workspace.get_current_model()
    (model / TRAINING_IMAGES_FILE).unlink()
    Path("empty").mkdir()
    [warning] = json.loads(run("-C", "empty", "eval", "set/train", "--model", model, "--json")[1])["warnings"]
    assert "may be among them" in warning


@pytest.mark.parametrize("is_removed", [False, True])
def test_every_member_of_a_trained_group_is_excluded(workspace, is_removed):
    """The images have unrelated content, so only its group links `member` to the trained image."""
    trained, member, other = open_index(workspace).entries[:3]
    member = replace(member, group=trained.group)
    index = Index(entries=(member, other), removed=(trained,)) if is_removed else Index((), (trained, member, other))
    training = TrainingImages(images=(ImageHashes.from_entry(trained),), is_complete=True)
    assert find_trained_images(training, index, [member, other]) == [True, False]


def test_without_a_complete_list_every_image_outside_the_test_split_is_excluded(workspace):
    index = open_index(workspace)
    is_trained = find_trained_images(TrainingImages(images=(), is_complete=False), index, index.entries)
    expected = {"0": True, "1": True, "2": True, "3": True, "4": False}
    assert {entry.image.path.stem: value for entry, value in zip(index.entries, is_trained, strict=True)} == expected


def test_a_stored_test_image_is_not_excluded_for_a_hash_near_that_of_a_migrated_record(workspace):
    index = open_index(workspace)
    [test_record] = index.get_labelled_entries(DatasetSplit.TEST)
    similar_hash = f"{int(test_record.perceptual_hash, 16) ^ 1:064x}"
    migrated = replace(index.get_labelled_entries(DatasetSplit.TRAIN)[0], perceptual_hash=similar_hash, thumbnail=b"")
    migrated.image.path.unlink()
    training = TrainingImages(images=(), is_complete=False)
    assert find_trained_images(training, Index(entries=(migrated, test_record)), [test_record]) == [False]


def test_stored_thumbnails_separate_frames_that_the_hashes_of_a_model_do_not(tmp_path):
    frame = Image.new("L", (128, 128), 100)
    ImageDraw.Draw(frame).polygon([(5, 9), (90, 20), (30, 70)], 200)
    frame.save(tmp_path / "trained.png")
    frame.paste(130, (104, 104, 108, 112))  # an object with the mean of the background, which the hashes miss
    frame.paste(70, (108, 104, 112, 112))
    frame.save(tmp_path / "later.png")
    trained, later = inspect_image(tmp_path / "trained.png"), inspect_image(tmp_path / "later.png")
    training = TrainingImages(images=(ImageHashes.from_entry(trained),), is_complete=True)
    assert find_trained_images(training, Index(), [later]) == [True]
    assert find_trained_images(training, Index(entries=(trained,)), [later]) == [False]


def test_eval_reports_how_many_images_it_excludes(run, workspace):
    model = train_model(workspace)
    output = run("eval", write_shapes(Path("mixed"), [0, 8, 9]), "--model", model, "--json")[1]
    assert any("trained on 1 of these 3" in warning for warning in json.loads(output)["warnings"])
