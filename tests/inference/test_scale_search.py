import pytest

from densecount.core.detections import Detections
from densecount.inference.card import STARTER_DIRECTORY, ModelCard
from densecount.inference.resize import ObjectScale
from densecount.inference.scale_search import search_scale

SIZE = (1024, 1024)
POLICY = ObjectScale(object_size=40, usual_pixels=256**2)


@pytest.mark.parametrize(
    ("classes", "first_count", "expected_side"), [(("a", "b"), 8, 256), (("a", "b"), 1, 512), (("a",), 8, 512)]
)
def test_a_multiclass_model_ends_the_search_with_less_support(classes, first_count, expected_side):
    def detect_at_size(size):
        count = {256: first_count, 512: 11}.get(size[0], 0)
        return Detections.from_arrays([(40 * index, 0, 40 * index + 40, 40) for index in range(count)], 0.9)

    card = ModelCard(classes=classes, resize=POLICY, threshold=0.5, typical_score=0.9)
    assert search_scale(SIZE, card, POLICY, detect_at_size).size == (expected_side, expected_side)


def test_the_fallback_sizes_halve_from_the_full_size():
    sides = []

    def detect_at_size(size):
        sides.append(size[0])
        return Detections.from_arrays()

    card = ModelCard(classes=("a",), resize=POLICY, threshold=0.5, typical_score=0.9)
    search_scale((1280, 1280), card, POLICY.model_copy(update={"usual_pixels": 320**2 / 2**0.5}), detect_at_size)
    assert sorted(side for side in sides if side > sides[0]) == [320, 640, 1280]


@pytest.mark.parametrize("zoom", [1, 1.3, 1.6, 2])
@pytest.mark.parametrize("initial_ratio", [0.4, 2.4])
def test_the_search_converges_when_detected_sizes_saturate_at_the_training_zoom(zoom, initial_ratio):
    saturation = max(zoom, 1.3) ** 0.9

    def detect_at_size(size):
        side = 40 * min(max(initial_ratio * size[0] / 256, 1 / saturation**0.7), saturation)
        return Detections.from_arrays([(100 * index, 0, 100 * index + side, side) for index in range(20)], 0.9)

    policy = POLICY.model_copy(update={"zoom": zoom})
    card = ModelCard(classes=("a",), resize=policy, threshold=0.5, typical_score=0.9)
    assert 0.8 < initial_ratio * search_scale(SIZE, card, policy, detect_at_size).size[0] / 256 < 1.3


def test_a_card_without_a_zoom_takes_that_of_its_recipe():
    assert ModelCard.read_file(STARTER_DIRECTORY).resize.zoom == 2


@pytest.mark.parametrize("initial_ratio", [1, 1.5, 2])
def test_a_narrow_zoom_converges_when_large_objects_get_boxes_of_the_usual_size(initial_ratio):
    def detect_at_size(size):
        side = 40 * min(initial_ratio * size[0] / 256, 1.12)
        return Detections.from_arrays([(100 * index, 0, 100 * index + side, side) for index in range(20)], 0.9)

    policy = POLICY.model_copy(update={"zoom": 1.3})
    card = ModelCard(classes=("a",), resize=policy, threshold=0.5, typical_score=0.9)
    assert 0.89 < initial_ratio * search_scale(SIZE, card, policy, detect_at_size).size[0] / 256 < 1.13
