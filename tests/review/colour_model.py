"""A model for examples that needs no download, and photos that it can count."""

from pathlib import Path

import cv2
import numpy as np

from densecount.core.detections import Detections
from densecount.core.images import load_image
from densecount.inference.backend import Backend
from densecount.inference.card import ModelCard
from densecount.inference.predictor import Predictor
from densecount.inference.resize import Square
from densecount.workflows.models import Model
from tests.shapes import CLASSES, SIDE, draw_shapes

EXAMPLE_LOADER = "densecount.review.detectors.load_example_model"


class ColourBackend(Backend):
    """Detects each area of one colour."""

    def __init__(self, colour):
        self._colour = colour.astype(int)

    def predict_batch(self, images, min_score):
        masks = ((np.abs(image - self._colour).max(2) < 40).astype(np.uint8) for image in images)
        tables = (cv2.connectedComponentsWithStats(mask)[2][1:] for mask in masks)
        return [Detections.from_arrays(np.hstack([t[:, :2], t[:, :2] + t[:, 2:4]]), 0.9) for t in tables]


def load_colour_model(photo, examples, *_):
    """Replaces the example network, whose encoder's weights are a download."""
    x, y = np.reshape(examples[0], (2, 2)).mean(0).astype(int)
    card = ModelCard(classes=("object",), resize=Square(side=SIDE), threshold=0.5, usually_cut=True)
    return Model(Predictor(card, ColourBackend(load_image(photo)[y, x])))


def write_shape_photos(monkeypatch):
    """Installs the model, writes three photos, and returns each one's boxes by class name."""
    monkeypatch.setattr(EXAMPLE_LOADER, load_colour_model)
    Path("photos").mkdir()
    boxes = {}
    for seed in range(3):
        image, rows = draw_shapes(seed)
        image.save(f"photos/{seed}.png")
        boxes[f"{seed}.png"] = {
            name: [(x, y, x + width, y + height) for x, y, width, height, kind in rows if kind == name]
            for name in CLASSES
        }
    return boxes
