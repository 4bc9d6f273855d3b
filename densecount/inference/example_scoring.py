"""Adjusting the scores of an image's detections by their embeddings."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from densecount.core.boxes import Boxes
from densecount.core.detections import SCORE_FLOOR, Detections
from densecount.core.images import Pixels
from densecount.inference.backend import Backend
from densecount.inference.propagation import compute_logit, compute_sigmoid
from densecount.inference.tiles import TiledBackend

Embeddings = NDArray[np.float32]  # rows of unit length

RIDGE_PENALTY = 2
CONSENSUS_WEIGHT = 4.0  # logits for each unit of the score that similar detections predict
CONSENSUS_CENTRE = 0.4  # the predicted score that leaves a logit unchanged
DISTANCE_WEIGHT = 5.0  # logits for each log unit of distance beyond the examples' own
MIN_EXAMPLE_DISTANCE = 0.15  # of 1 - cosine, since identical examples have none
# Margins are the cosine to the nearest example minus that to the nearest counter-example.
COUNTER_EXAMPLE_TEMPERATURE = 0.03
COLOUR_MARGIN_WEIGHT, MIN_COLOUR_MARGIN = 4.0, 0.05


class ConditionedBackend(Backend):
    """Detects objects like a set of examples. Its detections have embeddings."""

    example_embeddings: Embeddings
    counter_example_embeddings: Embeddings
    colour_channels: slice  # the part of an embedding that describes colour

    @abstractmethod
    def replace_examples(self, image: Pixels, examples: Boxes) -> "ConditionedBackend":
        """A backend with the same counter-examples, for `examples` in `image`, which is at the input scale."""


class RescoringBackend(Backend):
    """Detects in whole images, and adjusts each score by the image's other detections and the examples."""

    def __init__(self, backend: ConditionedBackend, penalises_distance: bool = True) -> None:
        """Distances to examples in another image are all large, and should not be penalised."""
        self._backend, self._penalises_distance = backend, penalises_distance

    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        # A fixed set of candidates keeps the scores independent of `min_score`.
        candidates = TiledBackend(self._backend).predict_batch(images, SCORE_FLOOR)
        return [self._rescore_detections(detections).filter_by_score(min_score) for detections in candidates]

    def _rescore_detections(self, detections: Detections) -> Detections:
        if not len(detections):
            return detections
        assert detections.embeddings is not None
        examples, counter_examples = self._backend.example_embeddings, self._backend.counter_example_embeddings
        cosines, logits = detections.embeddings @ examples.T, compute_logit(detections.scores)
        logits += CONSENSUS_WEIGHT * (_predict_scores(detections.embeddings, detections.scores) - CONSENSUS_CENTRE)
        if self._penalises_distance and len(examples) > 1:
            # Examples that resemble each other closely describe a narrow class, which excludes look-alikes.
            mutual_cosines = (examples @ examples.T)[np.triu_indices(len(examples), 1)]
            ratios = (1 - cosines.mean(1)) / max(1 - mutual_cosines.mean(), MIN_EXAMPLE_DISTANCE)
            logits -= DISTANCE_WEIGHT * np.log(ratios.clip(min=1))
        scores = compute_sigmoid(logits)
        if len(counter_examples):
            margins, colour_margins = (
                (detections.embeddings[:, channels] @ examples[:, channels].T).max(1)
                - (detections.embeddings[:, channels] @ counter_examples[:, channels].T).max(1)
                for channels in (slice(None), self._backend.colour_channels)
            )
            # The encoder's features also vary with position and neighbours, so a clear match in colour overrides them.
            margins += COLOUR_MARGIN_WEIGHT * (colour_margins - MIN_COLOUR_MARGIN).clip(min=0)
            scores *= compute_sigmoid(margins / COUNTER_EXAMPLE_TEMPERATURE)
        return replace(detections, scores=scores.astype(np.float32))


def _predict_scores(embeddings: Embeddings, scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each score as a ridge regression on the embeddings predicts it."""
    centred = embeddings - embeddings.mean(0)
    is_dual = len(centred) < centred.shape[1]  # the smaller of the two equivalent systems
    gram = centred @ centred.T if is_dual else centred.T @ centred
    system, residuals = gram + RIDGE_PENALTY * np.eye(len(gram), dtype=np.float32), scores - scores.mean()
    weights = (
        centred.T @ np.linalg.solve(system, residuals) if is_dual else np.linalg.solve(system, centred.T @ residuals)
    )
    return centred @ weights + scores.mean()
