"""Where the stages of a plan save their models: in given directories, or in a workspace's numbered runs."""

import hashlib
import json
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from densecount.core.files import STAGING_PREFIX, write_text_atomically
from densecount.core.reporting import Reporter
from densecount.engine.training.plan import TrainingPlan
from densecount.errors import DensecountError, TrainingError, UsageError
from densecount.workspace.runs import Run, create_run, list_runs
from densecount.workspace.settings import Workspace


def get_checkpoint_path(model_directory: Path) -> Path:
    return model_directory.with_name(f"{model_directory.name}.checkpoint")


class StageStore(ABC):
    def __init__(self, start_time: float) -> None:
        self.start_time = start_time  # of the command, on the monotonic clock
        self.reused_model: Path | None = None  # an earlier model that replaces the leading stages

    @abstractmethod
    def open_stage(self, name: str) -> AbstractContextManager[Path]:
        """Yields the stage's model directory, for this process alone. It exists if the stage is complete."""

    def list_earlier_models(self) -> list[Path]:
        """The candidates for `reused_model`."""
        return []

    def save_progress(self) -> None:  # noqa: B027
        """Runs after each checkpoint."""


class DirectoryStore(StageStore):
    """A run directory for each stage's name. Plans that are given the same directory train that stage once."""

    def __init__(self, run_directories: Mapping[str, Path]) -> None:
        super().__init__(time.monotonic())
        self._run_directories = run_directories

    @classmethod
    def create_under(cls, directory: Path, plan: TrainingPlan) -> "DirectoryStore":
        return cls({stage.name: directory / stage.name for stage in plan.stages + plan.distillation_stages})

    @contextmanager
    def open_stage(self, name: str) -> Iterator[Path]:
        run = Run(self._run_directories[name])
        run.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(run.directory / "lock"):
            yield run.model


class JobStore(StageStore):
    """A workspace's runs, and a record of the command that lets the same command resume after an interruption."""

    def __init__(self, workspace: Workspace, record_path: Path, start_time: float) -> None:
        self._workspace, self._record_path = workspace, record_path
        self.is_new = not record_path.exists()
        try:
            record = {} if self.is_new else json.loads(record_path.read_bytes())
        except ValueError as error:
            raise DensecountError(f"{record_path} is damaged; delete it to start this training again") from error
        super().__init__(start_time - record.get("seconds", 0))  # the clock continues from the interruption
        self._runs = {
            name: Run(workspace.runs_directory / run_name) for name, run_name in record.get("runs", {}).items()
        }
        if reused_run_name := record.get("reused"):
            self.reused_model = Run(workspace.runs_directory / reused_run_name).model

    def open_stage(self, name: str) -> AbstractContextManager[Path]:
        if name not in self._runs:
            self._runs[name] = create_run(self._workspace, name)
            self.save_progress()
        return nullcontext(self._runs[name].model)  # `open_job` holds the lock

    def list_earlier_models(self) -> list[Path]:
        """A resumed job keeps its first decision."""
        return [run.model for run in list_runs(self._workspace)] if self.is_new else []

    def save_progress(self) -> None:
        record = {
            "seconds": time.monotonic() - self.start_time,
            "runs": {name: run.directory.name for name, run in self._runs.items()},
            "reused": self.reused_model.parent.name if self.reused_model else None,
        }
        write_text_atomically(self._record_path, json.dumps(record))

    def is_resumable(self) -> bool:
        return any(run.model.exists() or get_checkpoint_path(run.model).exists() for run in self._runs.values())

    def delete_record(self) -> None:
        """Also deletes partial files, and the run directory of a stage that saved nothing."""
        self._record_path.unlink(missing_ok=True)
        for run in self._runs.values():
            for partial_path in run.directory.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(partial_path, ignore_errors=True)
            with suppress(OSError):
                run.directory.rmdir()


@contextmanager
def open_job(workspace: Workspace, plan: TrainingPlan, start_time: float, reporter: Reporter) -> Iterator[JobStore]:
    """The job's record remains after the block only if the job can be resumed."""
    directory, key = workspace.state_directory / "jobs", _compute_job_key(plan)
    with workspace.acquire_lock():
        directory.mkdir(exist_ok=True)
    try:
        lock = FileLock(directory / f"{key}.lock").acquire(blocking=False)
    except Timeout:
        raise UsageError("the same training is already running in this workspace; wait for it to end") from None
    with lock:
        job = JobStore(workspace, directory / f"{key}.json", start_time)
        if job.is_new and any(directory.glob("*.json")):
            reporter.report_message(
                "An unfinished run has other data or settings, so this run starts from the beginning."
            )
        try:
            yield job
        except (UsageError, TrainingError) as error:
            if isinstance(error, TrainingError) or not job.is_resumable():
                job.delete_record()
            raise
        job.delete_record()


def _compute_job_key(plan: TrainingPlan) -> str:
    stage, request, distributed = plan.stages[-1], plan.request, plan.distributed
    images = [*request.data.unlabelled, *request.data.validation]
    for each in stage, *plan.distillation_stages:
        if each.uses_pseudo_boxes:  # its checkpoint stores pseudo-labels by their index in these
            images += each.sampled_unlabelled
    other_images = [(image.path.name, image.size) for image in images]
    inputs: tuple[object, ...] = (
        stage.fingerprint,
        stage.recipe.model_dump_json(),
        other_images,
        stage.name,
        request.budget,
    )
    if plan.distillation_stages:  # whether there is a trial depends on the network and the cores too
        inputs += (plan.stages[0].fingerprint,)
    return hashlib.sha256(repr((*inputs, distributed.device.type, distributed.world_size)).encode()).hexdigest()[:16]
