"""Looking up photos in the annotation store, which other commands may change while the server runs."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from densecount.core.dataset import Labels
from densecount.core.splits import DatasetSplit
from densecount.datasets.importing.identity import FileStates, match_records
from densecount.review.photos import Photo
from densecount.workspace.index import Entry, Index, Provenance, read_file_stamp
from densecount.workspace.index_file import load_index
from densecount.workspace.label_comparison import compute_label_digest
from densecount.workspace.settings import Workspace


@dataclass(frozen=True)
class StoredPhoto:
    """What the store holds on a photo, in pixels of its current file. Predicted labels count as none."""

    entry: Entry | None = None
    labels: Labels | None = None
    class_names: tuple[str, ...] = ()

    @cached_property
    def label_digest(self) -> str:
        return "" if self.labels is None else compute_label_digest(self.labels, self.class_names)

    @property
    def is_test(self) -> bool:
        return self.entry is not None and self.entry.split is DatasetSplit.TEST


class IndexLookup:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._by_digest = {digest: record for record in index.records for digest in record.digests}
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        for record in index.records:
            self._by_name[record.image.path.name].append(record)

    def find_photo(self, photo: Photo) -> StoredPhoto:
        digest = photo.read_digest()
        entry = self._by_digest.get(digest)
        if not entry and (namesakes := self._by_name.get(photo.path.name)):  # perhaps re-saved since its import
            candidates = [photo.inspect_file()]
            entry = match_records(namesakes, candidates, FileStates(candidates)).get(digest)
        if not entry or entry.labels is None or entry.provenance is Provenance.PREDICTED:
            return StoredPhoto(entry, None, self.index.all_classes)
        size = entry.image.size if entry.digest == digest else photo.inspect_file().image.size
        return StoredPhoto(entry, entry.labels.rescale_coordinates(entry.image.size, size), self.index.all_classes)


def load_lookup(workspace: Workspace) -> IndexLookup:
    """The bundled sample counts as an empty store, because the first confirmed photo replaces it."""
    file = workspace.index_file
    return _load_version(file, (*read_file_stamp(file), file.stat().st_ino) if file.exists() else None)


@lru_cache(maxsize=1)
def _load_version(file: Path, stamp: tuple[int, ...] | None) -> IndexLookup:
    index = load_index(file) if stamp else Index()
    return IndexLookup(Index() if index.is_sample else index)
