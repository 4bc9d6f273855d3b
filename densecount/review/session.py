"""Opening and editing photos. The files are the only state, so tabs and servers that share a workspace agree."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from densecount.core.images import read_image_size, validate_single_frame
from densecount.core.reporting import Reporter
from densecount.errors import DensecountError, UsageError
from densecount.review import edits
from densecount.review.confirming import describe_label_use, describe_new_classes, inspect_new_photos, store_labels
from densecount.review.detectors import Detector, Detectors
from densecount.review.open_photo import OpenPhoto, rescale_record
from densecount.review.photos import Photo, find_photos, store_upload
from densecount.review.records import PhotoRecord, RecordStore
from densecount.review.stored_labels import StoredPhoto, load_lookup
from densecount.workflows.confirmation import add_unlabelled_images
from densecount.workflows.review import Review
from densecount.workflows.review_transfer import (
    adopt_workspace_class,
    apply_known_marks,
    convert_labels_to_marks,
    create_empty_review,
    get_only_class,
    rename_only_class,
)
from densecount.workspace.settings import Workspace

DEFAULT_CLASS_NAME = "object"


class StaleRevisionError(DensecountError):
    """The photo changed after the page had loaded it."""


@dataclass(frozen=True)
class EditResult:
    photo: OpenPhoto
    changed_ids: Sequence[int] = ()
    messages: Sequence[str] = ()


class ReviewSession:
    def __init__(
        self,
        workspace: Workspace,
        paths: Sequence[Path],
        model: Path | None = None,
        device: str = "auto",
        reporter: Reporter = Reporter(),
    ) -> None:
        photos = find_photos(workspace, paths, load_lookup(workspace).index, reporter)
        self.photos = {photo.id: photo for photo in photos}
        self.workspace, self._records = workspace, RecordStore(workspace, self.photos)
        self.detectors = Detectors(workspace, self.photos, model, device)
        self._last_opened: OpenPhoto | None = None

    def add_upload(self, name: str, content: bytes) -> Photo:
        photo = store_upload(self.workspace, name, content)
        return self.photos.setdefault(photo.id, photo)

    def has_saved_marks(self, photo: Photo) -> bool:
        """Whether the photo has edits or labels, so that loading it is unlikely to run a model."""
        with suppress(DensecountError, OSError):  # `load_photo` reports it
            has_labels = load_lookup(self.workspace).find_photo(photo).labels is not None
            return has_labels or self._records.find_file(photo.id, photo.read_digest()) is not None
        return False

    def compute_revision(self, photo: Photo) -> str:
        """Changes with anything that `load_photo` depends on, and runs no model."""
        digest, lookup = photo.read_digest(), load_lookup(self.workspace)
        record_file, stored = self._records.find_file(photo.id, digest), lookup.find_photo(photo)
        provenance = stored.entry.provenance if stored.entry and stored.label_digest else ""
        inputs = [digest, stored.label_digest, provenance, self.detectors.get_current().key]
        if stored.labels is None:
            inputs.append(ascii(lookup.index.classes))
        content = record_file.read_bytes() if record_file else b""
        return hashlib.sha256(" ".join(inputs).encode() + content).hexdigest()[:16]

    def open_photo(self, photo: Photo) -> OpenPhoto:
        """`load_photo` with a cache of one photo, so that an edit never waits for the detection of another."""
        if (cached := self._last_opened) and (cached.photo, cached.revision) == (photo, self.compute_revision(photo)):
            return replace(cached, stored=load_lookup(self.workspace).find_photo(photo))
        self._last_opened = opened = self.load_photo(photo)
        return opened

    def load_photo(self, photo: Photo) -> OpenPhoto:
        # Computed first: after a concurrent change the revision is stale, and the next edit is refused.
        revision = self.compute_revision(photo)
        validate_single_frame(photo.path)
        digest, size = photo.read_digest(), read_image_size(photo.path)
        stored, record = load_lookup(self.workspace).find_photo(photo), PhotoRecord(digest=digest, size=size)
        if record_file := self._records.find_file(photo.id, digest):
            record = rescale_record(self._records.load_record(record_file), size)
        is_superseded = record.is_confirmed and stored.label_digest not in ("", record.label_digest)
        if record.review_state and not is_superseded:
            review = Review.from_state(record.review_state)
            if stored.labels is None:  # the workspace may have got its first class after these edits began
                review = self._adopt_class(review, record.has_chosen_class)
            return OpenPhoto(photo, digest, record, review, stored, revision)
        if stored.labels is None and not self.detectors.load_current():
            return self.load_photo(photo)  # the fallback to the model changes the revision
        return replace(self._open_unedited(photo, record, stored), revision=revision)

    def apply_edit(self, photo: Photo, revision: str, edit: edits.PageEdit) -> EditResult:
        """Returns once the edit is on disk."""
        self._validate_revision(photo, revision)
        opened, detector = self.open_photo(photo), None
        if opened.has_changed_file and edit.type not in ("keep_marks", "discard"):
            raise UsageError("the photo's file has changed; keep the marks or discard them first")
        match edit:
            case edits.Confirm():
                return self._confirm_labels(opened, revision, edit.replace_labels)
            case edits.RenameClass():
                edited = opened.rename_class(edit.class_name)
            case edits.SetRegion():
                edited = opened.set_region(edit.region)
            case edits.SetScale():
                edited = opened.set_scale(edit.scale)
            case edits.SetExamples():
                detector = self.detectors.create_detector(photo, edit.boxes, edit.class_name)
                is_recounted = edit.boxes or opened.stored.labels is None
                edited = self._recount_photo(opened, detector) if is_recounted else opened
            case edits.ReplaceMarks(type="recount"):
                edited = self._recount_photo(opened, self.detectors.get_current())
            case edits.ReplaceMarks(type="keep_marks"):
                edited = opened.update_record(digest=opened.digest, is_confirmed=False)
            case edits.ReplaceMarks():
                blank = PhotoRecord(digest=opened.digest, size=opened.record.size)
                edited = self._open_unedited(photo, blank if opened.has_changed_file else opened.record, opened.stored)
            case _:
                edited = opened.apply_mark_edit(edit)
        with self.workspace.acquire_lock():
            self._validate_revision(photo, revision)
            if detector:
                self.detectors.select_detector(detector)
            changed_ids = edited.review.changed_ids if isinstance(edit, edits.MarkEdit) else ()
            return EditResult(self._save_photo(edited), changed_ids)

    def _validate_revision(self, photo: Photo, revision: str) -> None:
        if self.compute_revision(photo) != revision:
            raise StaleRevisionError("this photo, its labels or the model changed in another tab or program")

    def _save_photo(self, opened: OpenPhoto) -> OpenPhoto:
        self._records.save_record(opened.photo.id, opened.record)
        self._last_opened = saved = replace(opened, revision=self.compute_revision(opened.photo))
        return saved

    def _adopt_class(self, review: Review, has_chosen_class: bool) -> Review:
        return review if has_chosen_class else adopt_workspace_class(review, load_lookup(self.workspace).index.classes)

    def _open_unedited(self, photo: Photo, record: PhotoRecord, stored: StoredPhoto) -> OpenPhoto:
        """The photo's labels, or else the current detector's marks, with the region and the scale of `record`."""
        has_chosen_class = False
        if stored.labels is None or stored.entry is None:
            detector = self.detectors.get_current()
            has_chosen_class = bool(detector.chosen_class)
            review = self._adopt_class(self.detectors.create_review(detector, photo), has_chosen_class)
            origin, detector_key, marks = detector.description, detector.key, []
        else:
            marks = convert_labels_to_marks(stored.labels, stored.class_names, record.size)
            empty_review = create_empty_review(stored.class_names or [DEFAULT_CLASS_NAME], record.size)
            review, origin, detector_key = (
                apply_known_marks(empty_review, marks),
                f"its {stored.entry.provenance} labels",
                "",
            )
        digest = photo.read_digest()
        record = PhotoRecord(
            # A changed file is reported only if the user has drawn something on the earlier one.
            digest=record.digest if record.region or record.scale else digest,
            size=record.size,
            origin=origin,
            detector_key=detector_key,
            has_chosen_class=has_chosen_class,
            fixed_edit_count=len(marks),
            region=record.region,
            scale=record.scale,
            label_digest=stored.label_digest,
            confirmed_regions=record.confirmed_regions if record.label_digest == stored.label_digest else (),
        )
        return OpenPhoto(photo, digest, record, review, stored)

    def _recount_photo(self, opened: OpenPhoto, detector: Detector) -> OpenPhoto:
        """Detect again. The user's corrections stay, and so does every counted mark of a labelled photo."""
        review, old_name = self.detectors.create_review(detector, opened.photo), opened.renamable_class
        kept_name = old_name if opened.has_edits and opened.record.has_chosen_class else None
        chosen_name, is_labelled = detector.chosen_class or kept_name, opened.stored.labels is not None
        review = rename_only_class(review, chosen_name) if chosen_name else self._adopt_class(review, False)
        # The earlier detector's only class is the new one's.
        names = {old_name: new_name} if (new_name := get_only_class(review)) else {}
        marks = [
            (mark.box, names.get(mark.class_name, mark.class_name), mark.is_counted)
            for mark in opened.review.marks
            if mark.is_explicit or (is_labelled and mark.is_counted)
        ]
        recounted = opened.replace_review(
            apply_known_marks(review, marks),
            origin=detector.description,
            detector_key=detector.key,
            has_chosen_class=bool(chosen_name),
            fixed_edit_count=len(marks),
        )
        is_edited = marks or is_labelled or chosen_name != detector.chosen_class
        return recounted if is_edited else recounted.update_record(review_state=None)

    def _confirm_labels(self, opened: OpenPhoto, revision: str, replace_labels: bool) -> EditResult:
        candidates = inspect_new_photos(self.workspace, list(self.photos.values()))
        with self.workspace.acquire_lock():
            self._validate_revision(opened.photo, revision)
            known_classes = load_lookup(self.workspace).index.classes
            messages = add_unlabelled_images(self.workspace, candidates) if candidates else []
            confirmed = self._save_photo(store_labels(self.workspace, opened, replace_labels))
        messages += describe_label_use(self.workspace, confirmed) + describe_new_classes(known_classes, confirmed)
        return EditResult(confirmed, messages=messages)
