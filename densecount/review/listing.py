"""The list of photos with their counts. A background thread loads the saved marks, orders it, then counts the rest."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from densecount.core.splits import DatasetSplit
from densecount.errors import DensecountError, ImageError
from densecount.inference.coverage import sort_by_coverage
from densecount.review.open_photo import OpenPhoto
from densecount.review.photos import Photo
from densecount.review.session import ReviewSession
from densecount.review.stored_labels import load_lookup

IDLE_SECONDS = 0.3  # after the user's last request, before the next background count
POLL_TIMEOUT_SECONDS = 10  # without a visible page, counting pauses and leaves the CPU to training


@dataclass(frozen=True)
class Summary:
    revision: str = ""
    state: str = "pending"
    per_class: dict[str, int] = field(default_factory=dict)
    doubtful_count: int = 0
    warnings: tuple[str, ...] = ()
    is_test: bool = False
    detector_key: str = ""  # empty if the marks are edits or labels, which no other detector changes
    error: str = ""


class PhotoList:
    def __init__(self, session: ReviewSession) -> None:
        self._session = session
        self._summaries: dict[str, Summary] = {}
        self._ranks: dict[Path, int] = {}
        self._active_requests: set[object] = set()
        self._last_request_time = self._last_poll_time = -float("inf")
        self._is_stopped = threading.Event()

    def get_rows(self) -> list[dict[str, Any]]:
        self._last_poll_time = time.monotonic()
        current_keys = "", self._session.detectors.get_current().key
        current = {key: each for key, each in self._summaries.copy().items() if each.detector_key in current_keys}
        summaries = ((photo, current.get(photo.id, Summary())) for photo in self._get_ordered_photos())
        return [
            {
                "id": photo.id,
                "name": photo.name,
                "state": summary.state,
                "count": None if summary.state in ("pending", "error") else sum(summary.per_class.values()),
                "doubtful_count": summary.doubtful_count,
                "is_test": summary.is_test,
            }
            for photo, summary in summaries
        ]

    def record_photo(self, opened: OpenPhoto) -> None:
        count = opened.count
        warnings = (*count.warnings, *(["only a region is counted"] if opened.region else []))
        warnings += ("the file changed after its marks were edited",) if opened.has_changed_file else ()
        detector_key = "" if opened.has_edits else opened.record.detector_key
        self._summaries[opened.photo.id] = Summary(
            opened.revision,
            opened.state,
            count.per_class,
            count.doubtful,
            warnings,
            opened.stored.is_test,
            detector_key,
        )

    def refresh_summary(self, photo: Photo) -> Summary:
        """Counts the photo only if its summary is missing or out of date."""
        try:
            # A loop, because a slow count can overwrite the summary of an edit that was made meanwhile.
            while self._summaries.get(photo.id, Summary()).revision != self._session.compute_revision(photo):
                self.record_photo(self._session.load_photo(photo))
        except (DensecountError, OSError) as error:
            reason = error.reason if isinstance(error, ImageError) else str(error)
            self._summaries[photo.id] = Summary(state="error", error=reason)
        return self._summaries[photo.id]

    @contextmanager
    def pause_counting(self) -> Iterator[None]:
        self._active_requests.add(request := object())
        try:
            yield
        finally:
            self._last_request_time = time.monotonic()
            self._active_requests.remove(request)

    @contextmanager
    def count_in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self._refresh_until_stopped, name="review-counting")
        thread.start()
        try:
            yield
        finally:
            self._is_stopped.set()
            thread.join()

    def _get_ordered_photos(self) -> list[Photo]:
        ranks = self._ranks
        return sorted(self._session.photos.values(), key=lambda photo: ranks.get(photo.path, len(ranks)))

    def _rank_photos(self, preloaded_ids: set[str]) -> None:
        """The most useful to label come first. It is done once, so that the list does not move while it is used."""
        lookup, photos, unlabelled = load_lookup(self._session.workspace), list(self._session.photos.values()), []
        for photo in photos:
            with suppress(ImageError):
                if (
                    self._wait_until_idle()
                    and (stored := lookup.find_photo(photo)).labels is None
                    and not stored.is_test
                ):
                    unlabelled.append(photo.path)
        labelled = [entry.image.path for entry in lookup.index.get_labelled_entries(DatasetSplit.TRAIN)]
        # The page opens the first photo. It and any other opened one stay on top, so that "next photo" skips none.
        first = [photo.path for photo in photos[:1] if photo.path in unlabelled]
        paths = sort_by_coverage(unlabelled, labelled + first, lambda: not self._wait_until_idle())
        opened_ids = self._summaries.copy().keys() - preloaded_ids
        opened = [photo.path for photo in photos if photo is photos[0] or photo.id in opened_ids]
        self._ranks = {path: rank for rank, path in enumerate(dict.fromkeys([*opened, *paths]))}

    def _refresh_until_stopped(self) -> None:
        # Saved marks go first, or else a restart would show them as pending until all other photos were counted.
        preloaded_ids = set()
        for photo in list(self._session.photos.values()):
            if self._wait_until_idle() and photo.id not in self._summaries and self._session.has_saved_marks(photo):
                preloaded_ids.add(photo.id)
                self.refresh_summary(photo)
        with suppress(DensecountError, OSError):  # opening a photo reports it
            self._rank_photos(preloaded_ids)
        refreshed_inputs = None
        while self._wait_until_idle():
            try:
                inputs = self._read_shared_inputs()
            except (DensecountError, OSError):
                inputs = None
            if inputs != refreshed_inputs:
                for photo in self._get_ordered_photos():
                    if not self._wait_until_idle():
                        return
                    self.refresh_summary(photo)
                refreshed_inputs = inputs
            self._is_stopped.wait(IDLE_SECONDS)

    def _read_shared_inputs(self) -> tuple[object, ...]:
        session = self._session
        return session.detectors.get_current().key, load_lookup(session.workspace), len(session.photos)

    def _wait_until_idle(self) -> bool:
        """Returns False if the server is stopping."""
        while not self._is_stopped.is_set():
            now = time.monotonic()
            is_idle = not self._active_requests and now - self._last_request_time > IDLE_SECONDS
            if is_idle and now - self._last_poll_time < POLL_TIMEOUT_SECONDS:
                return True
            self._is_stopped.wait(IDLE_SECONDS / 3)
        return False
