from dataclasses import replace

import numpy as np
import pytest

from densecount.core.detections import Detections
from densecount.inference.augmentation import fuse_detections


def create_detections(offsets, scores):
    """Each embedding is the x offset of its box."""
    detections = Detections.from_arrays([(x, 0, x + 10, 10) for x in offsets], scores)
    return replace(detections, embeddings=np.array(offsets, np.float32)[:, None])


def test_embeddings_follow_their_rows():
    chunks = [create_detections([0, 20], [0.5, 0.1]), Detections.from_arrays(), create_detections([40], 0.9)]
    detections = Detections.concatenate_detections(chunks).filter_by_score(0.2).sort_by_score()
    assert detections.replace_boxes(detections.boxes * 2).embeddings.tolist() == [[40], [0]]


def test_concatenation_drops_incomplete_embeddings():
    chunks = [create_detections([0], 0.5), Detections.from_arrays([0, 0, 5, 5])]
    assert Detections.concatenate_detections(chunks).embeddings is None


def test_fusion_keeps_the_first_embedding_of_each_object():
    fused = fuse_detections([create_detections([0, 20], 0.8), create_detections([40, 21], 0.6)])
    assert fused.embeddings.tolist() == [[0], [20], [40]]


def test_embeddings_need_a_row_for_each_box():
    with pytest.raises(ValueError, match="embeddings"):
        replace(create_detections([0, 20], 0.5), embeddings=np.zeros((3, 4), np.float32))
