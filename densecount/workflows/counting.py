"""The `count` workflow: expanding the input paths, and counting the images concurrently."""

import glob
import math
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from densecount.core.cpus import get_available_cpu_count
from densecount.core.directories import ANNOTATED_IMAGE_SUFFIX
from densecount.core.image_files import describe_raw_duplicates, find_image_files, is_image_file, remove_raw_duplicates
from densecount.core.images import read_image_size, validate_single_frame
from densecount.core.reporting import Reporter
from densecount.errors import ImageError, UsageError
from densecount.inference.backend import Backend
from densecount.inference.batching import map_items_in_batches
from densecount.inference.example_boxes import BoxCoordinates
from densecount.inference.regions import Region
from densecount.inference.source import ImageSource
from densecount.workflows.count_results import CountFailure, CountResult
from densecount.workflows.examples import load_example_model
from densecount.workflows.models import Model, load_predictor, validate_min_size
from densecount.workflows.outputs import CountOutputs, OverlayWriter
from densecount.workspace.settings import Workspace

MAX_WORKERS = 8
MAX_CONCURRENT_IMAGE_PIXELS = 25_000_000  # larger images are counted one at a time, which bounds memory use


@dataclass(frozen=True)
class CountOptions:
    threshold: float | None = None
    region: Region | None = None
    main_cluster: bool = False
    thorough: bool = False
    min_size: float = 0

    def __post_init__(self) -> None:
        validate_min_size(self.min_size)


@dataclass(frozen=True)
class ExampleOptions:
    boxes: Sequence[BoxCoordinates] = ()
    counter_boxes: Sequence[BoxCoordinates] = ()
    photo: Path | None = None  # None: the first input

    def __post_init__(self) -> None:
        if not self.boxes and (self.counter_boxes or self.photo):
            raise UsageError("--counter-example and --examples-in need at least one --example")


@dataclass(frozen=True)
class CountJob:
    """Iterating yields each result as soon as it is ready, in input order."""

    model: Model
    inputs: Sequence[Path | CountFailure]
    options: CountOptions
    outputs: CountOutputs
    worker_count: int
    reporter: Reporter
    saved_paths: list[Path] = field(default_factory=list)  # the outputs, once iteration has ended

    def __iter__(self) -> Iterator[CountResult | CountFailure]:
        class_names = self.model.predictor.card.classes
        if self.outputs.overlay_directory and len(class_names) > 1:
            from densecount.core.drawing import describe_undrawable_classes

            for line in describe_undrawable_classes(class_names):
                self.reporter.report_message(line)
        with self.outputs.open_recorder(class_names, self.reporter, self.saved_paths) as record_result:
            for result in self._iterate_results():
                record_result(result)
                yield result

    def _iterate_results(self) -> Iterator[CountResult | CountFailure]:
        overlay_directory, predictor = self.outputs.overlay_directory, self.model.predictor
        writer = OverlayWriter(overlay_directory, self.inputs) if overlay_directory else None
        is_batched = predictor.backend.group_size > 1
        # The threads of a group wait for each other, so a lock would deadlock. The group size bounds memory there.
        large_image_lock = nullcontext() if is_batched else threading.Lock()

        def count_image(path: Path | CountFailure, backend: Backend) -> CountResult | CountFailure:
            if isinstance(path, CountFailure):
                return path
            try:
                validate_single_frame(path)
                source = ImageSource(path)
                with large_image_lock if math.prod(source.size) > MAX_CONCURRENT_IMAGE_PIXELS else nullcontext():
                    count = Model(replace(predictor, backend=backend)).count(source, **vars(self.options))
                    overlay_path = writer.save_overlay(path, source, count, self.options.region) if writer else None
                    del source
            except ImageError as error:
                return CountFailure(path, error.reason)
            return CountResult(path, predictor.model_directory, count, overlay_path)

        if is_batched:
            yield from map_items_in_batches(count_image, self.inputs, predictor.backend, _get_pixel_count)
            return
        with ThreadPoolExecutor(self.worker_count) as pool:
            pending: deque[Future[CountResult | CountFailure]] = deque()
            for path in self.inputs:
                pending.append(pool.submit(count_image, path, predictor.backend))
                if len(pending) > 2 * self.worker_count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)


def plan_count(
    workspace: Workspace,
    paths: Iterable[Path],
    *,
    model: Path | None = None,
    examples: ExampleOptions = ExampleOptions(),
    options: CountOptions = CountOptions(),
    outputs: CountOutputs = CountOutputs(),
    device: str = "auto",
    reporter: Reporter = Reporter(),
) -> CountJob:
    """Expand `paths`, which are files, directories or glob patterns, and load the model."""
    # An image given both directly and through its directory is counted once.
    inputs_by_real_path = {
        os.path.realpath(entry.image_path if isinstance(entry, CountFailure) else entry): entry
        for path in paths
        for entry in expand_path(path, reporter)
    }
    inputs = list(inputs_by_real_path.values())
    outputs.validate_paths()
    # One image for each core is faster than all cores on each image, because decoding is single-threaded.
    cpu_count = get_available_cpu_count()
    worker_count = max(1, min(cpu_count, MAX_WORKERS, len(inputs)))
    if examples.boxes:
        if model:
            raise UsageError("give either --model or --example, not both")
        photo = examples.photo or inputs[0]
        if isinstance(photo, CountFailure):
            raise ImageError(photo.image_path, photo.error)
        loaded_model = load_example_model(photo, examples.boxes, examples.counter_boxes, device, reporter)
    else:
        loaded_model = Model(load_predictor(workspace, model, device, len(inputs), cpu_count // worker_count, reporter))
    loaded_model.resolve_threshold(options.threshold)  # raises before any output if it is invalid
    return CountJob(loaded_model, inputs, options, replace(outputs, workspace=workspace), worker_count, reporter)


def _get_pixel_count(path: Path | CountFailure) -> int:
    with suppress(ImageError):  # `count_image` reports the error
        return 0 if isinstance(path, CountFailure) else math.prod(read_image_size(path))
    return 0


def expand_path(path: Path, reporter: Reporter) -> Sequence[Path | CountFailure]:
    # Unlike Path's methods, os.path's never raise, so the image loader reports an inaccessible path.
    if os.path.isdir(path):  # noqa: PTH112
        image_paths, empty_error = find_image_files(path), "the directory contains no photos"
    elif glob.has_magic(str(path)) and not os.path.lexists(path):
        image_paths, empty_error = [], "no photo matches"
        for match in sorted(map(Path, glob.glob(str(path), recursive=True))):  # noqa: PTH207
            if match.is_dir():
                image_paths += find_image_files(match)
            elif is_image_file(match):
                image_paths.append(match)
    else:
        return [path]
    image_paths = [image_path for image_path in image_paths if not image_path.name.endswith(ANNOTATED_IMAGE_SUFFIX)]
    for line in describe_raw_duplicates(image_paths):
        reporter.report_message(line)
    return remove_raw_duplicates(image_paths) or [CountFailure(path, empty_error)]
