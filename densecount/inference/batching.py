"""Concurrent inference on several source images, so that a GPU gets full batches.

The scale search of one image is sequential: each input size depends on the previous detections. So each image of a
group has a thread, which also decodes it, and the calling thread serves one request from every thread at a time.
Waiting for all threads makes the batches, and therefore the results, deterministic.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from itertools import chain, islice
from queue import SimpleQueue

from densecount.core.detections import Detections
from densecount.core.images import Pixels
from densecount.inference.backend import Backend

MAX_GROUP_PIXELS = 200_000_000  # of a group's images at full size, which bounds host memory


def map_items_in_batches[Item, Result](
    function: Callable[[Item, Backend], Result],
    items: Iterable[Item],
    backend: Backend,
    get_pixel_count: Callable[[Item], int],
) -> Iterator[Result]:
    """Yield `function(item, proxy of backend)` for each item, in order. `function` must not block on another item."""
    if backend.group_size == 1:
        yield from (function(item, backend) for item in items)
        return
    current_tasks: list[_Task[Item, Result]] = []
    next_tasks: list[_Task[Item, Result]] = []
    try:
        # The next group decodes its images while the current one uses the device.
        for group in chain(_split_into_groups(items, backend.group_size, get_pixel_count), [[]]):
            next_tasks.extend(_Task(function, item, backend) for item in group)
            _serve_requests(current_tasks, backend)
            yield from (task.future.result() for task in current_tasks)
            current_tasks, next_tasks = next_tasks, []
    finally:  # after an exception, or if the caller closes the iterator
        for task in (*current_tasks, *next_tasks):
            task.replies.put(None)
        for task in () if sys.is_finalizing() else (*current_tasks, *next_tasks):
            task.thread.join()  # it may be writing a file


class _Task[Item, Result](Backend):
    """One item's thread, and the backend proxy that its function calls."""

    def __init__(self, function: Callable[[Item, Backend], Result], item: Item, backend: Backend) -> None:
        self.max_batch_pixels, self.tiling = backend.max_batch_pixels, backend.tiling
        self.requests: SimpleQueue[tuple[Sequence[Pixels], float] | None] = SimpleQueue()  # None: the thread has ended
        self.replies: SimpleQueue[list[Detections] | None] = SimpleQueue()  # None cancels the thread
        self.future: Future[Result] = Future()
        # Python joins a pool's threads at exit, and would hang on those of an unfinished iterator.
        self.thread = threading.Thread(target=self._run_function, args=(function, item), daemon=True)
        self.thread.start()

    def _run_function(self, function: Callable[[Item, Backend], Result], item: Item) -> None:
        try:
            self.future.set_result(function(item, self))
        except BaseException as error:
            self.future.set_exception(error)
        self.requests.put(None)

    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        return self.predict_images(images, min_score)

    def predict_images(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        self.requests.put((images, min_score))
        if (reply := self.replies.get()) is None:
            raise CancelledError
        return reply


def _serve_requests[Item, Result](tasks: Sequence[_Task[Item, Result]], backend: Backend) -> None:
    while requests := {task: request for task in tasks if (request := task.requests.get())}:
        images = [image for task_images, _ in requests.values() for image in task_images]
        results = iter(backend.predict_images(images, min(min_score for _, min_score in requests.values())))
        for task, (task_images, min_score) in requests.items():
            task.replies.put(
                [detections.filter_by_score(min_score) for detections in islice(results, len(task_images))]
            )
        tasks = list(requests)


def _split_into_groups[Item](
    items: Iterable[Item], group_size: int, get_pixel_count: Callable[[Item], int]
) -> Iterator[list[Item]]:
    group: list[Item] = []
    group_pixel_count = 0
    for item in items:
        pixel_count = get_pixel_count(item)
        if len(group) == group_size or (group and group_pixel_count + pixel_count > MAX_GROUP_PIXELS):
            yield group
            group, group_pixel_count = [], 0
        group.append(item)
        group_pixel_count += pixel_count
    yield group
