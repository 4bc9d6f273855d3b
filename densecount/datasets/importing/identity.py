"""Deciding which stored record a file belongs to, after a metadata edit, a re-save, a resize, a rename or a move."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from densecount.core.files import compute_file_digest
from densecount.workspace.copies import find_candidates, match_hashes
from densecount.workspace.index import Entry
from densecount.workspace.signatures import (
    MAX_HASH_DISTANCE,
    compute_hash_distance,
    is_rotated_copy,
    measure_version_error,
)


class FileStates:
    """The digests of the files on disk during one import."""

    def __init__(self, candidates: Sequence[Entry]) -> None:
        self._digests = {candidate.image.path: candidate.digest for candidate in candidates}

    def was_read(self, record: Entry) -> bool:
        return record.image.path in self._digests

    def is_intact(self, record: Entry) -> bool:
        """Whether the record's path still holds its current file."""
        try:
            return (self._digests.get(record.image.path) or compute_file_digest(record.image.path)) == record.digest
        except OSError:
            return False


def match_records(records: Sequence[Entry], candidates: Sequence[Entry], files: FileStates) -> dict[str, Entry]:
    """The stored record of each candidate digest that has one. A record gains at most one new digest."""
    by_digest = {digest: record for record in records for digest in record.digests}
    matches = {
        candidate.digest: by_digest[candidate.digest] for candidate in candidates if candidate.digest in by_digest
    }
    matched_ids = {record.id for record in matches.values()}
    unmatched = [record for record in records if record.id not in matched_ids]
    new_candidates = [candidate for candidate in candidates if candidate.digest not in matches]
    by_path = {record.image.path: record for record in reversed(unmatched)}
    pairs = [
        (candidate, by_path[candidate.image.path]) for candidate in new_candidates if candidate.image.path in by_path
    ]
    pairs += [(new_candidates[row], record) for row, record in find_candidates(new_candidates, unmatched)]
    scored = [(error, *pair) for pair in pairs if (error := measure_version_error(*pair)) is not None]
    for _, candidate, record in sorted(scored, key=lambda each: (each[1].image.path != each[2].image.path, each[0])):
        is_available = record.id not in matched_ids and candidate.digest not in matches
        # Under another name and beside the stored file, it is a copy with a record of its own.
        if is_available and (candidate.image.path.name == record.image.path.name or not files.is_intact(record)):
            matches[candidate.digest] = record
            matched_ids.add(record.id)
    return matches


def find_predecessors(orphans: Sequence[Entry], candidates: Sequence[Entry]) -> Mapping[str, Entry]:
    """For new digests, the record without a file that each probably derives from: enough for its split, not its labels.

    This covers an edited EXIF orientation, and migrated records whose files changed before they had a thumbnail.
    """
    by_path: dict[Path, Entry] = {orphan.image.path: orphan for orphan in orphans if orphan.perceptual_hash}
    predecessors = {}
    for candidate in candidates:
        if (orphan := by_path.get(candidate.image.path)) and (
            is_rotated_copy(orphan, candidate)
            if orphan.thumbnail
            else compute_hash_distance(orphan, candidate) <= MAX_HASH_DISTANCE
        ):
            predecessors[candidate.digest] = by_path.pop(candidate.image.path)
    migrated = [orphan for orphan in by_path.values() if not orphan.thumbnail]
    renamed = [candidate for candidate in candidates if candidate.digest not in predecessors]
    return predecessors | {renamed[row].digest: orphan for orphan, row in match_hashes(migrated, renamed)}
