import pytest

from densecount.errors import UsageError
from densecount.inference.example_boxes import MAX_BOX_COUNT, parse_examples

SIZE = 200, 100


def test_text_and_either_pair_of_corners_give_the_same_clipped_box():
    examples, counter_examples = parse_examples(["10, 20,40,50", (40, 20, 10, 50), (180, -5, 205, 30)], [], SIZE)
    assert examples.tolist() == [[10, 20, 40, 50], [10, 20, 40, 50], [180, 0, 200, 30]]
    assert counter_examples.shape == (0, 4)


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ("10,20,40", "is not a box"),
        ("a,b,c,d", "is not a box"),
        ("10,20,nan,50", "is not a box"),
        ((10, 20, float("inf"), 50), "is not a box"),
        (10, "is not a box"),
        ([(10, 20), (40,)], "is not a box"),
        ("10,20,10,50", "has no area"),
        ("0.1,0.2,0.4,0.5", "not normalised coordinates"),
        ("300,20,340,50", "lies outside the photo's 200 x 100 pixels"),
        ("-50,-50,-10,-10", "lies outside"),
        ("190,20,240,50", "lies mostly outside"),
        ("10,20,14,24", "measures 4 x 4 pixels"),
        ("10,20,12,80", "measures 2 x 60 pixels"),
    ],
)
def test_an_invalid_box_is_named_with_the_cause(box, expected):
    with pytest.raises(UsageError, match=f"^the example .*{expected}"):
        parse_examples([box], [], SIZE)
    with pytest.raises(UsageError, match=f"^the counter-example .*{expected}"):
        parse_examples(["100,50,130,80"], [box], SIZE)


@pytest.mark.parametrize(
    ("examples", "counter_examples", "expected"),
    [
        ([], [], "at least one example"),
        (["10,20,40,50"] * (MAX_BOX_COUNT + 1), [], "more than the limit"),
        (["10,20,40,50"], ["11,20,40,50"], "counter-example 11,20,40,50 is also an example"),
    ],
)
def test_an_invalid_set_of_boxes_is_refused(examples, counter_examples, expected):
    with pytest.raises(UsageError, match=expected):
        parse_examples(examples, counter_examples, SIZE)
