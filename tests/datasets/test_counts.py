from pathlib import Path

import pytest

from densecount.datasets.counts import read_counts
from densecount.errors import DensecountError

IMAGES = [Path("/yard/monday/1.jpg"), Path("/yard/tuesday/1.jpg"), Path("/yard/Süd.JPG"), Path("/yard/-2.png")]


def read_text(tmp_path, text):
    (tmp_path / "counts.csv").write_bytes(text.encode())
    return read_counts(tmp_path / "counts.csv", IMAGES)


@pytest.mark.parametrize(
    "text",
    [
        "image,count\ntuesday/1.jpg,12\nSüd.JPG,0\n-2.png,7\n",
        "\ufeffCount; Photo ;note\r\n12,0;C:\\old\\tuesday\\1.jpg;\r\n"
        ";;\r\n0;su\u0308d;a, b\r\n7;'-2.png\r\n;monday/1.jpg\r\n",
        "image\tcount\n./tuesday/1\t12.0\nsüd.jpg\t 0\n-2\t7\n-2.png\t7",
        "photo,count,state\nmonday/1.jpg,5,predicted\ntuesday/1.jpg,12,edited\nSüd.JPG,0,confirmed\n-2.png,7,imported\n",
    ],
)
def test_tables_as_users_save_them_give_the_same_counts(tmp_path, text):
    assert read_text(tmp_path, text) == dict(zip(IMAGES[1:], (12, 0, 7), strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "column names image and count"),
        ("image,count,count\nSüd,1,2", "two columns"),
        ("image,count\n1.jpg,3", "line 2: '1.jpg' fits both"),
        ("image,count\nSüd,3\nTotal,3", "line 3: 'Total' is not among"),
        ("image,count\nSüd,3\nSüd.jpg,4", "already has the count 3"),
        ("image,count\nSüd,1,200", "more cells than columns"),
        *((f"image;count\nSüd;{count}", "not a whole number") for count in ("-1", "2.5", "1.000", "many", "1000001")),
    ],
)
def test_an_ambiguous_or_invalid_table_is_refused(tmp_path, text, cause):
    with pytest.raises(DensecountError, match=cause):
        read_text(tmp_path, text)
