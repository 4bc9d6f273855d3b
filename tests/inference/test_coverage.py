import numpy as np
from PIL import Image

from densecount.inference import coverage
from densecount.inference.coverage import sort_by_coverage


def write_images(directory, name, colour, count, cell_size=1):
    """Noise around `colour`, in square cells of `cell_size` pixels."""
    paths = [directory / f"{name}-{index}.png" for index in range(count)]
    for seed, path in enumerate(paths):
        cells = colour + np.random.default_rng(seed).integers(-20, 20, (128 // cell_size, 128 // cell_size, 1))
        Image.fromarray(cells.astype(np.uint8)).resize((128, 128), Image.Resampling.NEAREST).save(path)
    return paths


def get_groups(paths):
    return [path.name.split("-")[0] for path in paths]


def test_uncovered_groups_come_first_by_size(tmp_path):
    labelled, *red = write_images(tmp_path, "red", (220, 30, 30), 7)
    outlier = write_images(tmp_path, "white", (220, 220, 220), 1)
    blue, green = write_images(tmp_path, "blue", (30, 30, 220), 3), write_images(tmp_path, "green", (30, 220, 30), 5)
    assert get_groups(sort_by_coverage(red + outlier + blue + green, [labelled]))[:4] == [
        "green",
        "blue",
        "white",
        "red",
    ]


def test_texture_separates_images_of_one_colour(tmp_path):
    labelled, *fine = write_images(tmp_path, "fine", (90, 90, 90), 5)
    coarse = write_images(tmp_path, "coarse", (90, 90, 90), 2, cell_size=16)
    assert sort_by_coverage(fine + coarse, [labelled])[0] in coarse


def test_labelled_unreadable_and_unsampled_images_come_last(tmp_path, monkeypatch):
    paths, missing = write_images(tmp_path, "red", (220, 30, 30), 4), tmp_path / "missing.png"
    assert sort_by_coverage([missing, *paths], [paths[0], tmp_path / "moved.png"])[-2:] == [missing, paths[0]]
    assert sort_by_coverage([missing, paths[0]]) == [paths[0], missing]
    assert sort_by_coverage([], paths) == []
    monkeypatch.setattr(coverage, "MAX_POOL_SIZE", 2)
    ordered = sort_by_coverage(paths)
    assert (set(ordered[:2]), ordered[2:]) == (set(paths[::2]), paths[1::2])
