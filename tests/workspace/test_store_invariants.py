"""Random sequences of commands, checked against a simple model of the store. An image is identified by its seed."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from PIL import Image

from densecount.core.dataset import Labels
from densecount.core.files import compute_file_digest
from densecount.datasets.importing.label_updates import LabelUpdater
from densecount.errors import DensecountError
from densecount.workflows import datasets
from densecount.workflows.evaluation import plan_evaluation
from densecount.workflows.labels import set_labels
from densecount.workspace.index import Provenance
from densecount.workspace.settings import Workspace
from tests.coco_samples import write_coco_labels
from tests.fake_training import install_fake_training, train_model
from tests.shapes import SIDE, draw_shapes

DIRECTORIES = ("first", "second")
SETTINGS = settings(
    max_examples=8, stateful_step_count=25, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
directories, indices = st.sampled_from(DIRECTORIES), st.integers(0, 11)
# The errors that a valid sequence may end in.
EXPECTED_ERRORS = (
    "no test photos",
    "cannot score",
    "cannot train on",
    "no labelled photo is left",
    "no labelled training photos",
)


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, root, optimised_paths):
        super().__init__()
        self.root, self.optimised_paths = Path(tempfile.mkdtemp(dir=root)).resolve(), optimised_paths
        self.workspace, self.counter = Workspace(self.root / "workspace"), itertools.count()
        self.seed_by_path, self.seed_by_digest = {}, {}
        self.file_widths, self.confirmed_widths = {}, {}  # by seed: the width of the image's one box
        self.trained_seeds = {}  # by model

    @initialize()
    def create_workspace(self):
        for directory in DIRECTORIES * 3:
            self.add_image(directory)
        datasets.import_images(self.workspace, self.root / "first", test=self.root / "second")
        self.confirm_labels(0, 60)
        self.run_training("pretrain", is_warm_start=False)

    def save_image(self, image, path, seed, **options):
        path.parent.mkdir(exist_ok=True)
        image.save(path, **options)
        self.seed_by_path[path] = self.seed_by_digest[compute_file_digest(path)] = seed
        self.write_label_files()

    def write_label_files(self):
        for directory in {path.parent for path in self.seed_by_path}:
            seeds = {path.name: seed for path, seed in self.seed_by_path.items() if path.parent == directory}
            rows = {name: [(8, 8, self.file_widths[seed], 30)] for name, seed in seeds.items()}
            write_coco_labels(directory / "annotations.json", rows, size=(SIDE, SIDE))

    def choose_path(self, index):
        return list(self.seed_by_path)[index % len(self.seed_by_path)]

    def run_command(self, command, *arguments, **options):
        """The result, or None if the command is rejected for a documented reason."""
        try:
            return command(*arguments, **options)
        except DensecountError as error:
            if not any(reason in str(error) for reason in EXPECTED_ERRORS):
                raise
        return None

    @rule(directory=directories)
    def add_image(self, directory):
        seed = next(self.counter)
        self.file_widths[seed] = 30
        self.save_image(draw_shapes(seed)[0], self.root / directory / f"{seed}.jpg", seed, quality=95)

    @rule(directory=directories, is_test=st.booleans(), confirmed=st.booleans())
    def import_directory(self, directory, is_test, confirmed):
        source = {"test" if is_test else "labelled": self.root / directory}
        if self.run_command(datasets.import_images, self.workspace, **source, confirmed=confirmed) and confirmed:
            stored_widths = self.read_confirmed_widths()
            for seed in (seed for path, seed in self.seed_by_path.items() if path.parent.name == directory):
                # Only labels that were confirmed earlier may override the file's.
                if seed not in self.confirmed_widths or self.file_widths[seed] == stored_widths.get(seed):
                    self.confirmed_widths[seed] = self.file_widths[seed]

    @rule(directory=directories, has_workspace=st.booleans())
    def import_all_and_evaluate(self, directory, has_workspace):
        for source_directory in DIRECTORIES:
            self.import_directory(source_directory, is_test=False, confirmed=False)
        self.run_evaluation(-1, directory, has_workspace)

    @rule(index=indices, width=st.integers(20, 40))
    def edit_labels(self, index, width):
        self.file_widths[self.seed_by_path[self.choose_path(index)]] = width
        self.write_label_files()

    @rule(index=indices)
    def edit_metadata(self, index):
        path = self.choose_path(index)
        content = path.read_bytes()
        path.write_bytes(content[:2] + b"\xff\xfe\x00\x06note" + content[2:])  # a JPEG comment
        self.seed_by_digest[compute_file_digest(path)] = self.seed_by_path[path]

    @rule(index=indices, side=st.sampled_from([SIDE, 2 * SIDE]), quality=st.sampled_from([80, 90]))
    def reencode_image(self, index, side, quality):
        path = self.choose_path(index)
        self.save_image(Image.open(path).resize((side, side)), path, self.seed_by_path[path], quality=quality)

    @rule(index=indices, directory=directories)
    def rename_image(self, index, directory):
        path = self.choose_path(index)
        if self.has_other_images(path):
            target = path.rename(self.root / directory / f"renamed-{next(self.counter)}.jpg")
            self.seed_by_path[target] = self.seed_by_path.pop(path)
            self.write_label_files()

    @rule(index=indices)
    def delete_image(self, index):
        path = self.choose_path(index)
        if self.has_other_images(path):
            path.unlink()
            del self.seed_by_path[path]
            self.write_label_files()

    def has_other_images(self, path):
        return len(list(path.parent.glob("*.jpg"))) > 1

    @rule(index=indices, width=st.integers(50, 70))
    def confirm_labels(self, index, width):
        entries = datasets.open_index(self.workspace).entries
        entry = entries[index % len(entries)]
        labels = Labels.from_arrays([8, 8, 8 + width, 38]).rescale_coordinates((SIDE, SIDE), entry.image.size)
        set_labels(self.workspace, entry.id, labels, ["bar"])
        self.confirmed_widths[self.seed_by_digest[entry.digest]] = width

    @rule(ratio=st.sampled_from([0.5, 1]), seed=st.integers(0, 2))
    def set_label_ratio(self, ratio, seed):
        self.run_command(datasets.set_label_ratio, self.workspace, ratio, seed)

    @rule(stage=st.sampled_from(["pretrain", "ssl"]), is_warm_start=st.booleans())
    def run_training(self, stage, is_warm_start):
        initial_model = list(self.trained_seeds)[-1] if is_warm_start else None
        self.optimised_paths.clear()
        if model := self.run_command(train_model, self.workspace, stage, initial_model):
            seeds = {self.seed_by_path[path] for path in self.optimised_paths if path.is_relative_to(self.root)}
            self.trained_seeds[model] = seeds | self.trained_seeds.get(initial_model, set())

    @rule(index=indices, directory=st.sampled_from([None, *DIRECTORIES]), has_workspace=st.booleans())
    def run_evaluation(self, index, directory, has_workspace):
        model = list(self.trained_seeds)[index % len(self.trained_seeds)]
        workspace = self.workspace if has_workspace or not directory else Workspace(self.root / "none")
        job = self.run_command(plan_evaluation, workspace, directory and self.root / directory, model=model)
        if job:
            evaluation = job.score_predictions(list(job.predict_images()))
            scored_seeds = {self.seed_by_path[job.dataset.images[row].path] for row in evaluation.scored_rows}
            is_leaked = not scored_seeds.isdisjoint(self.trained_seeds[model])
            assert evaluation.to_json()["trained_on"] == is_leaked, "trained_on is wrong"

    def read_confirmed_widths(self):
        """A current entry overrides a removed one, so labels that remain only on an old record count as lost."""
        return {
            self.seed_by_digest[record.digest]: round(np.ptp(record.labels.boxes[0, ::2]) * SIDE / record.image.size[0])
            if record.provenance is Provenance.CONFIRMED
            else None
            for record in reversed(datasets.open_index(self.workspace).records)
        }

    @invariant()
    def check_confirmed_labels(self):
        stored_widths = self.read_confirmed_widths()
        assert self.confirmed_widths.items() <= stored_widths.items(), "a confirmed label is lost"


@pytest.fixture
def run_machine(tmp_path, monkeypatch):
    optimised_paths = install_fake_training(monkeypatch, tmp_path)
    return lambda: run_state_machine_as_test(lambda: StoreMachine(tmp_path, optimised_paths), settings=SETTINGS)


def test_no_score_is_leaked_and_no_confirmed_label_is_lost(run_machine):
    run_machine()


def test_the_machine_detects_a_model_that_omits_its_training_images(run_machine, monkeypatch):
    monkeypatch.setattr(
        "densecount.workflows.evaluation.find_trained_images", lambda _, __, entries: [False] * len(entries)
    )
    with pytest.raises(AssertionError, match="trained_on is wrong"):
        run_machine()


def test_the_machine_detects_an_import_that_overwrites_confirmed_labels(run_machine, monkeypatch):
    monkeypatch.setattr(LabelUpdater, "_should_replace", lambda *_: True)
    with pytest.raises(AssertionError, match="a confirmed label is lost"):
        run_machine()
