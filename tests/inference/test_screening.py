import numpy as np
import pytest

from densecount.core.detections import Detections
from densecount.inference.backend import ENCODER_TILING, Backend
from densecount.inference.card import ModelCard
from densecount.inference.resize import Square
from densecount.inference.screening import ScreeningBackend
from densecount.inference.tiles import TiledBackend

CARD = ModelCard(classes=("object",), resize=Square(side=1), threshold=0.4, typical_score=0.9)


class PixelScoreBackend(Backend):
    """Detects one object in each tile, whose score in percent is the tile's lowest pixel value."""

    tiling, tile_count = ENCODER_TILING, 0

    def predict_batch(self, images, min_score):
        self.tile_count += len(images)
        return [Detections.from_arrays([99, 99, 130, 130], image.min() / 100) for image in images]


@pytest.mark.parametrize(
    ("scores", "is_skipped"),
    [
        pytest.param([90, 10, 10, 10], False, id="few tiles"),
        pytest.param([11, 12, 13, 14, 90, 16], False, id="objects in one sampled tile"),
        pytest.param([90, 90, 10, 90, 10, 90], True, id="no objects in the sampled tiles"),
        pytest.param([90, 90, 41, 90, 41, 90], True, id="out-of-distribution scores in the sampled tiles"),
    ],
)
def test_the_other_tiles_run_only_if_a_sampled_tile_has_objects(scores, is_skipped):
    backend, tiles = PixelScoreBackend(), [np.full((1, 1, 3), score, np.uint8) for score in scores]
    results = ScreeningBackend(backend, CARD, (1, 1)).predict_images(tiles, 0)
    assert [(100 * detections.scores).round().tolist() for detections in results] == [
        [] if is_skipped else [score] for score in scores
    ]
    assert backend.tile_count == (2 if is_skipped else len(scores))


@pytest.mark.parametrize(
    ("initial_side", "object_rows", "expected_count"),
    [
        pytest.param(500, slice(400, 1100), 1, id="an enlarged pass, with objects in the centre"),
        pytest.param(500, slice(0, 600), 0, id="an enlarged pass, with objects in a corner"),
        pytest.param(1500, slice(0, 600), 1, id="the initial pass, with objects in a corner"),
    ],
)
def test_only_an_enlarged_pass_is_screened_and_by_its_interior(initial_side, object_rows, expected_count):
    pixels, card = np.zeros((1500, 1500, 3), np.uint8), CARD.model_copy(update={"resize": Square(side=initial_side)})
    pixels[object_rows, object_rows] = 90
    detections = TiledBackend(ScreeningBackend(PixelScoreBackend(), card, (1500, 1500)))(pixels, 0)
    assert len(detections.filter_by_score(0.5)) == expected_count
