from dataclasses import replace
from pathlib import Path

import pytest

from densecount.core.dataset import ImageInfo, LabelledImage, Labels, TrainingData
from densecount.evaluation.hold_out import hold_out_images, select_unseen_images


def create_data(*class_lists, validation=()):
    images = tuple(
        LabelledImage(Path(f"{index}.jpg"), (100, 100), Labels.from_arrays([[0, 0, 9, 9]] * len(classes), classes))
        for index, classes in enumerate(class_lists)
    )
    return TrainingData(classes=("a", "b"), labelled=images, validation=validation)


@pytest.mark.parametrize(("image_count", "expected_count"), [(2, 1), (3, 1), (15, 2), (40, 5), (400, 10)])
def test_an_eighth_of_the_images_is_held_out(image_count, expected_count):
    data = create_data(*[[0]] * image_count)
    hold_out = hold_out_images(data)
    assert len(hold_out.images) == expected_count
    assert sorted((*hold_out.images, *hold_out.remaining), key=data.labelled.index) == list(data.labelled)


def test_the_held_out_image_has_a_typical_count():
    data = create_data([], [], [], [0], [0] * 30, [0] * 10)
    assert hold_out_images(data).images == (data.labelled[5],)


def test_the_only_image_of_a_class_is_not_held_out():
    data = create_data([0], [0, 0, 1], [0] * 9)
    assert hold_out_images(data).images == (data.labelled[0],)
    assert hold_out_images(create_data([0], [1], [])) is None


def assign_groups(data, groups):
    images = data.labelled + data.unlabelled
    return replace(data, groups={image.path: group for image, group in zip(images, groups, strict=True)})


def test_a_group_of_copies_is_held_out_whole_and_scored_once():
    data = assign_groups(create_data(*[[0] * count for count in (2, 2, 4, 5, 9, 9) * 3]), "aabbcc" * 3)
    hold_out = hold_out_images(data)
    assert hold_out.images == (data.labelled[3],)
    assert [len(image.labels) for image in hold_out.remaining] == [2, 2, 9, 9] * 3


def test_the_only_group_of_a_class_is_not_held_out():
    assert hold_out_images(assign_groups(create_data([0], [0], [0]), "aaa")) is None
    data = assign_groups(create_data([0, 0], [0, 1], [0] * 9), "aab")
    assert hold_out_images(data).images == (data.labelled[2],)


def test_unseen_images_are_from_different_groups_that_have_no_labelled_image():
    images = tuple(ImageInfo(Path(f"{index}.png"), (100, 100)) for index in range(24))
    data = assign_groups(replace(create_data([0]), unlabelled=images), "z" + "z" * 8 + "aabbccddeeffgghh")
    assert select_unseen_images(data) == (images[12], images[20])


def test_validation_images_are_used_instead_of_labelled_ones():
    data = create_data([0], [0], validation=create_data([0]).labelled)
    hold_out = hold_out_images(data)
    assert (hold_out.images, hold_out.remaining) == (data.validation, data.labelled)


@pytest.mark.parametrize(
    ("unlabelled_count", "validation_count", "expected_indices"),
    [(7, 0, []), (8, 0, [2, 6]), (8, 9, [2, 6]), (8, 10, []), (160, 0, list(range(10, 160, 20)))],
)
def test_a_quarter_of_the_unlabelled_images_is_unseen_up_to_8(unlabelled_count, validation_count, expected_indices):
    data = create_data([0], validation=create_data(*[[0]] * validation_count).labelled)
    images = tuple(ImageInfo(Path(f"{index}.png"), (100, 100)) for index in range(unlabelled_count))
    assert [images.index(image) for image in select_unseen_images(replace(data, unlabelled=images))] == expected_indices
