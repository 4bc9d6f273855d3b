"""Reading sources into validated index entries. Only archives and embedded images are written, never in a source."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from densecount.core.cpus import get_decoding_thread_count
from densecount.core.dataset import ImageInfo, Labels
from densecount.core.filenames import make_portable_name
from densecount.core.files import compute_file_digest, stage_path
from densecount.core.image_files import SUFFIXES, UNSUPPORTED_SUFFIXES, describe_raw_duplicates, find_image_files
from densecount.core.image_opening import FORMAT_NAMES
from densecount.core.images import validate_single_frame
from densecount.core.reporting import Reporter
from densecount.core.splits import DatasetSplit
from densecount.datasets.formats.base import ImageRecord, LabelFile
from densecount.datasets.formats.discovery import read_labels
from densecount.datasets.formats.duplicate_names import normalise_class_name
from densecount.datasets.formats.yolo_config import YAML_SUFFIXES, find_data_directory
from densecount.datasets.importing.batch import ImportBatch
from densecount.datasets.importing.findings import ImportReport
from densecount.datasets.importing.references import (
    ImageReference,
    describe_unresolved,
    infer_split,
    resolve_references,
    select_test_references,
)
from densecount.datasets.importing.validation import LabelValidator
from densecount.datasets.source import AnnotationSource, find_input_images, get_file_name
from densecount.errors import DensecountError, ImageError, MultipleFramesError, UsageError
from densecount.workspace.index import Entry, Provenance
from densecount.workspace.label_comparison import compute_label_digest, have_same_objects
from densecount.workspace.signatures import inspect_image

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
# Logos, icons and drawings. Unlike a camera raw file, an unlisted one is not a photo that failed to import.
_GRAPHICS_SUFFIXES = (".svg", ".svgz", ".eps", ".wmf", ".emf", ".ico", ".icns", ".cur", ".psd", ".xcf", ".kra", ".gif")
_MIN_PROGRESS_IMAGE_COUNT = 300

PredictionPredicate = Callable[[ImageInfo, str, Labels], bool]  # takes an image, its digest and the labels read for it


class Importer:
    """Reads the sources of one import into batches for `merge_batches`, and accumulates `findings`."""

    def __init__(
        self,
        *,
        empty_is_negative: bool = False,
        for_scoring: bool = False,
        confirmed: bool = False,
        is_prediction: PredictionPredicate | None = None,
        unpack_to: Path | None = None,
        reporter: Reporter = Reporter(),
    ) -> None:
        """`confirmed` overrides `is_prediction`. Without `unpack_to`, extracted files are deleted at exit.

        With `for_scoring`, an image listed without boxes is a negative in any split, as it is in a test split.
        """
        self._empty_is_negative, self._for_scoring = empty_is_negative, for_scoring
        self._confirmed, self._is_prediction = confirmed, is_prediction
        self._unpack_to, self._reporter = unpack_to, reporter
        self.findings = ImportReport()
        self.created_directories: list[Path] = []
        self.test_digests: set[str] = set()  # of the files that `read_test` read
        self._training_paths: set[Path] = set()
        self._inspected: dict[Path, Entry | None] = {}

    def read_labelled(self, path: Path) -> list[ImportBatch]:
        """A source in its own splits. Images in its directory that no label file lists are unlabelled."""
        batches = self._read_source(self._open_source(path), as_test=False)
        self._training_paths |= {entry.image.path for batch in batches for entry in batch.entries}
        return batches

    def read_test(self, path: Path) -> list[ImportBatch]:
        """A source as test images, except those that it assigns to a lower split than its highest."""
        batches = self._read_source(self._open_source(path), as_test=True)
        self.test_digests |= {entry.digest for batch in batches for entry in batch.entries}
        return batches

    def read_unlabelled(self, path: Path) -> list[ImportBatch]:
        directory = self._open_source(path).path
        self.findings.notices += describe_raw_duplicates(find_image_files(directory))
        paths = find_input_images(directory) if directory.is_dir() else []
        if not paths:
            raise UsageError(f"{path} holds no photos; give a directory of {FORMAT_NAMES} files")
        return [ImportBatch(entries=tuple(self._inspect_images(paths).values()))]

    @cached_property
    def _extraction_directory(self) -> Path:
        if self._unpack_to:
            return self._unpack_to
        directory = Path(tempfile.mkdtemp(prefix="densecount-")).resolve()
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        return directory

    def _open_source(self, path: Path) -> AnnotationSource:
        if not path.exists():
            raise UsageError(f"{path} does not exist; check the path")
        if path.is_dir():
            return AnnotationSource(path.resolve())
        if path.name.lower().endswith(_ARCHIVE_SUFFIXES):
            return AnnotationSource(self._extract_archive(path), is_self_contained=True)
        path = path.parent.resolve() / path.name
        is_config = path.suffix.lower() in YAML_SUFFIXES
        return AnnotationSource(path, directory=find_data_directory(path) if is_config else None)

    def _extract_archive(self, path: Path) -> Path:
        from densecount.datasets.archives import NoSpaceError, extract_archive

        directory = self._extraction_directory / compute_file_digest(path)[:16]
        if not directory.exists():
            try:
                extract_archive(path, directory, self._reporter)
            except NoSpaceError as error:
                if not self._unpack_to:  # often a small tmpfs, while the user's own disk has space
                    raise NoSpaceError(f"{error}, or set TMPDIR to a directory on another file system") from error
                raise
            self.created_directories.append(directory)
        # A single top-level directory is the source, so that its name does not specify a split.
        children = [child for child in directory.iterdir() if not child.name.startswith((".", "__MACOSX"))]
        return children[0] if len(children) == 1 and children[0].is_dir() else directory

    def _extract_embedded_image(self, reference: ImageReference) -> ImageReference:
        """The embedded image is used only if no file matches."""
        record = reference.record
        if reference.paths or not record.load_embedded_image or not record.sidecar_path:
            return reference
        content, suffix = record.load_embedded_image(), Path(get_file_name(record.name)).suffix
        # LabelMe re-encodes every type except JPEG as PNG.
        suffix = ".png" if content.startswith(b"\x89PNG") else suffix if suffix.lower() in SUFFIXES else ".jpg"
        directory = self._extraction_directory / hashlib.sha256(content).hexdigest()[:16]
        path = directory / make_portable_name(record.sidecar_path.stem + suffix)
        if not directory.exists():
            self.created_directories.append(directory)
        with stage_path(path) as staging_path:
            staging_path.write_bytes(content)
        return replace(reference, paths=[path])

    def _read_source(self, source: AnnotationSource, *, as_test: bool) -> list[ImportBatch]:
        findings, first_failure = self.findings, len(self.findings.failures)
        files, notices = read_labels(source)
        findings.notices += [*notices, *describe_raw_duplicates(find_image_files(source.path))]
        references, listed_splits = resolve_references(source, files)
        references = [(file, list(map(self._extract_embedded_image, items))) for file, items in references]
        selected = select_test_references(references, self._training_paths) if as_test else references
        if skipped_count := sum(len(items) for _, items in references) - sum(len(items) for _, items in selected):
            findings.notices.append(
                f"Photos in other splits of {source.path}, not taken as test photos: {skipped_count}."
            )
        listed_paths = [item.paths[0] for _, items in selected for item in items if len(item.paths) == 1]
        self._inspect_images(listed_paths)
        for path in listed_paths:
            findings.unsupported_files.pop(path, None)
        batches = [
            (file, self._read_file(source, file, items, all_items, as_test=as_test))
            for (file, items), (_, all_items) in zip(selected, references, strict=True)
            if items
        ]
        if all(entry.labels is None for _, batch in batches for entry in batch.entries):
            cause = [*findings.failures[first_failure:], "it has no boxes; label some photos and export them again"][0]
            raise DensecountError(f"no labelled photo in {source.path} can be used: {cause}")
        known_paths = {item.paths[0] for _, items in references for item in items if len(item.paths) == 1}
        test_splits = {item.split for _, items in selected for item in items} if as_test else None
        return [*_drop_duplicate_labels(batches), self._read_unlisted(source, known_paths, listed_splits, test_splits)]

    def _read_unlisted(
        self,
        source: AnnotationSource,
        known_paths: set[Path],
        listed_splits: dict[Path, DatasetSplit],
        test_splits: Collection[DatasetSplit | None] | None,
    ) -> ImportBatch:
        """With `test_splits`, only the images in those splits are read, as test images."""
        paths = (path for path in source.image_paths if path not in known_paths) if source.path == source.root else ()
        splits = {path: listed_splits.get(path, infer_split(path.parent, source)) for path in paths}
        if test_splits is not None:
            splits = {path: DatasetSplit.TEST for path, split in splits.items() if split in test_splits}
        entries, findings = self._inspect_images(splits), self.findings
        findings.unlisted_image_count += len(entries)
        graphics = (path for path in splits if path.suffix.lower() in _GRAPHICS_SUFFIXES)
        skipped = [findings.unsupported_files[path] for path in graphics if path in findings.unsupported_files]
        findings.failures[:] = [failure for failure in findings.failures if failure not in skipped]
        findings.notices += [f"Skipped: {message}." for message in skipped]
        return ImportBatch(
            entries=tuple(replace(entry, split=splits[path] or DatasetSplit.TRAIN) for path, entry in entries.items())
        )

    def _read_file(
        self,
        source: AnnotationSource,
        file: LabelFile,
        references: list[ImageReference],
        all_references: list[ImageReference],
        *,
        as_test: bool,
    ) -> ImportBatch:
        """`references` is the subset of the file's `all_references` to read."""
        findings, validator, entries = self.findings, LabelValidator(file.path, self.findings), []
        findings.label_files[file.path] = file.format_name
        findings.notices += file.notices
        classes = tuple(map(normalise_class_name, file.classes))
        annotated_splits = {reference.split for reference in references if reference.record.labels is not None}
        paths_without_boxes = set[Path]()
        for reference in references:
            record, split = reference.record, DatasetSplit.TEST if as_test else reference.split or DatasetSplit.TRAIN
            if len(reference.paths) != 1:
                findings.failures.append(describe_unresolved(reference, file, all_references, source))
            elif entry := self._inspected[reference.paths[0]]:
                if record.labels is not None:
                    labels = validator.validate_image(record, record.labels, entry.image)
                elif record.is_unannotated:
                    findings.unannotated_image_count += 1
                    labels = None
                # A split without any box has its labels withheld, as a competition's test split does.
                elif (self._for_scoring or split is not DatasetSplit.TRAIN) and reference.split in annotated_splits:
                    findings.negative_image_count += 1
                    labels = Labels.from_arrays([])
                else:
                    findings.boxless_image_count += 1
                    labels = Labels.from_arrays([]) if self._empty_is_negative else None
                    paths_without_boxes.add(entry.image.path)
                entry = replace(entry, split=split)
                entries.append(entry if labels is None else self._add_labels(entry, labels, record, file, classes))
        validator.validate_file()
        all_paths = (path for reference in all_references for path in reference.paths)
        return ImportBatch(
            classes,
            tuple(entries),
            file.path,
            frozenset(paths_without_boxes),
            frozenset(all_paths) if file.omits_empty_images else None,
            {key: {normalise_class_name(name): ids[name] for name in ids} for key, ids in file.class_ids.items()},
        )

    def _add_labels(
        self, entry: Entry, labels: Labels, record: ImageRecord, file: LabelFile, classes: Sequence[str]
    ) -> Entry:
        origin = record.sidecar_path or file.path
        is_same_drive = origin.anchor == entry.image.path.anchor
        return replace(
            entry,
            labels=labels,
            provenance=self._get_provenance(entry, labels),
            label_file=os.path.relpath(origin, entry.image.path.parent) if is_same_drive else str(origin),
            # In the file's coordinates, so that resizing the image does not change the digest.
            label_digests=(compute_label_digest(labels if record.labels is None else record.labels, classes),),
        )

    def _get_provenance(self, entry: Entry, labels: Labels) -> Provenance:
        if self._confirmed:
            return Provenance.CONFIRMED
        if len(labels.points):  # a model predicts only boxes, so these must not match an empty prediction
            return Provenance.IMPORTED
        is_predicted = self._is_prediction and self._is_prediction(entry.image, entry.digest, labels)
        return Provenance.PREDICTED if is_predicted else Provenance.IMPORTED

    def _inspect_images(self, paths: Iterable[Path]) -> dict[Path, Entry]:
        """An unlabelled entry for each image that decodes completely."""
        paths = list(paths)
        new_paths = [path for path in dict.fromkeys(paths) if path not in self._inspected]
        with ThreadPoolExecutor(get_decoding_thread_count()) as pool:
            results = zip(new_paths, pool.map(_inspect_image, new_paths), strict=True)
            for inspected_count, (path, result) in enumerate(results, 1):
                self._inspected[path] = result if isinstance(result, Entry) else None
                if isinstance(result, ImageError):
                    self.findings.failures.append(str(result))
                    if isinstance(result, MultipleFramesError) or path.suffix.lower() in UNSUPPORTED_SUFFIXES:
                        self.findings.unsupported_files[path] = str(result)
                if len(new_paths) >= _MIN_PROGRESS_IMAGE_COUNT:
                    self._reporter.report_progress("Checking photos", inspected_count / len(new_paths), {})
        return {path: entry for path in paths if (entry := self._inspected[path])}


def _drop_duplicate_labels(batches: list[tuple[LabelFile, ImportBatch]]) -> Iterator[ImportBatch]:
    """Label files that agree on an image, as a dataset and its conversion do, are read once. A conflict raises."""
    first_labels: dict[Path, tuple[LabelFile, Labels, Sequence[str]]] = {}
    for file, batch in batches:
        entries = []
        for entry in batch.entries:
            if entry.labels is not None:
                other, labels, classes = first_labels.setdefault(entry.image.path, (file, entry.labels, batch.classes))
                if other is not file and not have_same_objects(labels, classes, entry.labels, batch.classes):
                    raise UsageError(
                        f"{other.path} ({other.format_name}) and {file.path} ({file.format_name}) label "
                        f"{entry.image.path.name} differently; give the file or directory that you mean, or move the "
                        "other labels away"
                    )
                entry = entry if other is file else replace(entry, labels=None)
            entries.append(entry)
        yield replace(batch, entries=tuple(entries))


def _inspect_image(path: Path) -> Entry | ImageError:
    try:
        validate_single_frame(path)
        return inspect_image(path)
    except ImageError as error:
        return error
