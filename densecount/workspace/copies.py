"""Finding the images that are resized or re-saved copies of each other."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from densecount.core.cpus import get_decoding_thread_count
from densecount.core.splits import DatasetSplit
from densecount.errors import ImageError
from densecount.workspace.groups import get_sibling_prefix, join_groups, join_siblings
from densecount.workspace.index import Entry, Index
from densecount.workspace.neighbours import find_neighbours
from densecount.workspace.signatures import (
    MAX_HASH_DISTANCE,
    compute_descriptors,
    compute_hash_distance,
    inspect_image,
    is_copy,
    unpack_hashes,
)

_NEIGHBOUR_COUNT = 8  # bounds the comparisons for a fixed camera's frames, which are all similar


def find_stored_copies(records: Sequence[Entry], images: Sequence[Path | Entry]) -> list[list[Entry]]:
    """For each external image, all records of the groups that hold its file, a copy of it or a Roboflow sibling.

    A path is decoded, and raises `ImageError` if that fails. An entry from `Importer` or `inspect_image` is not.
    """
    with ThreadPoolExecutor(get_decoding_thread_count()) as pool:
        queries = list(pool.map(lambda image: inspect_image(image) if isinstance(image, Path) else image, images))
    records_by_group, groups_by_key = defaultdict(list), defaultdict(set)
    for record in records:
        records_by_group[record.group].append(record)
        for key in _get_exact_keys(record):
            groups_by_key[key].add(record.group)
    groups = [{group for key in _get_exact_keys(query) for group in groups_by_key.get(key, ())} for query in queries]
    references = add_missing_thumbnails(records)
    for query_index, record in find_candidates(queries, references):
        if record.group not in groups[query_index] and is_copy(queries[query_index], record):
            groups[query_index].add(record.group)
    # Without a thumbnail, only an equal hash is evidence.
    group_by_hash = {
        record.perceptual_hash: record.group for record in references if record.perceptual_hash and not record.thumbnail
    }
    for query, query_groups in zip(queries, groups, strict=True):
        if query.perceptual_hash in group_by_hash:
            query_groups.add(group_by_hash[query.perceptual_hash])
    return [[record for group in sorted(query_groups) for record in records_by_group[group]] for query_groups in groups]


def _get_exact_keys(record: Entry) -> tuple[str, ...]:
    prefix = get_sibling_prefix(record)
    return (*record.digests, f"{prefix}.rf") if prefix else record.digests


def add_missing_thumbnails(records: Sequence[Entry]) -> list[Entry]:
    """Compute the thumbnails of migrated records whose file still has the stored digest."""

    def add_thumbnail(record: Entry) -> Entry:
        with suppress(ImageError):
            if (current := inspect_image(record.image.path)).digest == record.digest:
                return replace(record, perceptual_hash=current.perceptual_hash, thumbnail=current.thumbnail)
        return record

    with ThreadPoolExecutor(get_decoding_thread_count()) as pool:
        updated_records = pool.map(add_thumbnail, [record for record in records if not record.thumbnail])
        return [record if record.thumbnail else next(updated_records) for record in records]


def find_candidates(queries: Sequence[Entry], references: Sequence[Entry]) -> Iterator[tuple[int, Entry]]:
    """Yield each query's index with each of its most similar references. Records without a thumbnail are skipped."""
    query_indices = [query_index for query_index, query in enumerate(queries) if query.thumbnail]
    references = [reference for reference in references if reference.thumbnail]
    if query_indices and references:
        query_descriptors = compute_descriptors([queries[query_index] for query_index in query_indices])
        neighbours = find_neighbours(query_descriptors, compute_descriptors(references), _NEIGHBOUR_COUNT)
        for query_index, neighbour_indices in zip(query_indices, neighbours, strict=True):
            yield from ((query_index, references[neighbour_index]) for neighbour_index in neighbour_indices)


def match_hashes(queries: Sequence[Entry], references: Sequence[Entry]) -> Iterator[tuple[Entry, int]]:
    """Yield each query with the index of the reference whose hash is nearest, if within `MAX_HASH_DISTANCE`."""
    neighbour_indices = find_neighbours(unpack_hashes(queries), unpack_hashes(references), 1)
    for query, reference_indices in zip(queries, neighbour_indices, strict=True):
        for reference_index in reference_indices:
            if compute_hash_distance(query, references[reference_index]) <= MAX_HASH_DISTANCE:
                yield query, reference_index


def group_copies(index: Index, stored_groups: Container[str] = ()) -> Index:
    """Join the groups of copies and of Roboflow siblings. Groups never separate again."""
    records = join_siblings(index.records, stored_groups)
    queries = records
    # Two unlabelled training images are never in different splits, and joining them would group a whole video.
    references = [record for record in records if _is_split_relevant(record)]
    while pairs := _find_copy_pairs(queries, references):
        records = join_groups(records, pairs, stored_groups)
        # An image's many copies can fill each other's neighbour lists, so search again with one record per group.
        references = list({record.group: record for record in records if _is_split_relevant(record)}.values())
        joined_groups = {group for pair in pairs for group in pair}
        queries = [record for record in references if record.group in joined_groups]
    return index.replace_records(records)


def group_copies_of(index: Index, record: Entry) -> Index:
    """Join one newly labelled record with its copies in the same split."""
    pairs = _find_copy_pairs([record], [other for other in index.records if other.split is record.split])
    labelled_groups = {other.group for other in index.records if other.labels is not None and other.id != record.id}
    return index.replace_records(join_groups(index.records, pairs, labelled_groups))


def _is_split_relevant(record: Entry) -> bool:
    return record.labels is not None or record.split is not DatasetSplit.TRAIN


def _find_copy_pairs(queries: Sequence[Entry], references: Sequence[Entry]) -> list[tuple[str, str]]:
    pairs = ((queries[query_index], record) for query_index, record in find_candidates(queries, references))
    return [
        (query.group, other.group) for query, other in pairs if query.group != other.group and is_copy(query, other)
    ]
