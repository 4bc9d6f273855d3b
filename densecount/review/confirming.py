"""Confirm: storing an open photo's marks as its labels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from densecount.core.channel_selection import get_channels
from densecount.core.cpus import get_decoding_thread_count
from densecount.core.splits import DatasetSplit
from densecount.errors import DensecountError, ImageError
from densecount.review.open_photo import OpenPhoto
from densecount.review.photos import Photo
from densecount.review.stored_labels import load_lookup
from densecount.workflows.confirmation import build_labels
from densecount.workflows.labels import set_labels
from densecount.workspace.index import Entry
from densecount.workspace.settings import Workspace


class LabelConflictError(DensecountError):
    """Confirm would replace labels that the page did not show."""


def inspect_new_photos(workspace: Workspace, photos: Sequence[Photo]) -> list[Entry]:
    """A record of each readable photo whose file the store lacks at its path."""
    entries = {entry.image.path: entry for entry in load_lookup(workspace).index.entries}

    def inspect_photo(photo: Photo) -> Entry | None:
        with suppress(ImageError):
            if not (photo.path in entries and entries[photo.path].has_current_file()):
                return photo.inspect_file()
        return None

    with ThreadPoolExecutor(get_decoding_thread_count()) as pool:
        return list(filter(None, pool.map(inspect_photo, photos)))


def store_labels(workspace: Workspace, opened: OpenPhoto, replace_labels: bool) -> OpenPhoto:
    """Returns the photo with its confirmed record, which the caller saves before it releases the workspace's lock."""
    opened = replace(opened, stored=load_lookup(workspace).find_photo(opened.photo))
    stored, count, regions = opened.stored, opened.count, opened.confirmed_regions
    if stored.entry is None:
        raise ImageError(opened.photo.name, "the file is damaged, or changed while it was being confirmed")
    if stored.labels is not None and opened.has_changed_labels and not replace_labels:
        label_count = len(stored.labels.objects) + len(stored.labels.points)
        raise LabelConflictError(
            f"the workspace has {label_count} {stored.entry.provenance} labels for this photo, "
            f"which these {len(count)} marks did not start from"
        )
    labels, class_names = build_labels(count, opened.region, stored.labels, stored.class_names, regions)
    set_labels(workspace, stored.entry.id, labels.rescale_coordinates(count.size, stored.entry.image.size), class_names)
    if get_channels() and not workspace.settings.channels:
        workspace.update_settings(channels=get_channels())
    is_partial = opened.region and (stored.labels is None or regions)
    polygons = *(opened.record.confirmed_regions if regions else ()), opened.record.region
    stored = load_lookup(workspace).find_photo(opened.photo)
    return replace(opened, stored=stored).update_record(
        review_state=opened.review.get_state(),
        label_digest=stored.label_digest,
        is_confirmed=True,
        confirmed_regions=tuple(dict.fromkeys(polygons)) if is_partial else (),
    )


def describe_new_classes(known_classes: Sequence[str], confirmed: OpenPhoto) -> list[str]:
    new_classes = [name for name in dict.fromkeys(confirmed.count.labels) if name not in known_classes]
    return [f"The workspace had no class named {', '.join(new_classes)}."] if known_classes and new_classes else []


def describe_label_use(workspace: Workspace, confirmed: OpenPhoto) -> list[str]:
    split, entry = workspace.settings.split, confirmed.stored.entry
    if confirmed.stored.is_test:
        return ["This is a test photo: eval scores it, and nothing trains on it."]
    if split and split.is_hiding_labels:
        use = "The split may hide these labels from training; densecount split --ratio 1 uses all."
    elif entry and entry.split is DatasetSplit.VALIDATION:
        use = "This is a validation photo: training sets the count threshold on it."
    else:
        use = "densecount train-ssl will learn from this photo."
    return [use, "The area outside the region is ignored."] if confirmed.record.confirmed_regions else [use]
