"""Propagating corrections to similar candidates, by Gaussian process classification on their descriptors."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from densecount.inference.descriptors import Descriptors

Margins = NDArray[np.float64]  # the logit of each candidate's score minus that of the threshold

MAX_LABEL_COUNT = 128  # only the latest labels propagate, which bounds the latency
NEWTON_STEP_COUNT = 4


class Prior(BaseModel, frozen=True):
    """The prior of the model's error in the margins."""

    kernel_variance: float = Field(ge=0, le=100)  # of the error that similar candidates share
    bias_variance: float = Field(ge=0, le=100)  # of the error that all candidates share
    slope: float = Field(gt=0, le=100)  # of the log-odds of being an object, against the margin


# A trained model's errors are mostly isolated. Those of counting by example, which has embeddings, are systematic.
PATCH_PRIOR = Prior(kernel_variance=10, bias_variance=0, slope=0.75)
EMBEDDING_PRIOR = Prior(kernel_variance=1.5, bias_variance=0.05, slope=2.5)


def propagate_labels(descriptors: Descriptors, margins: Margins, labels: dict[int, bool], prior: Prior) -> Margins:
    """The approximate posterior mode of `margins`, given `labels`: by index, whether a candidate is an object."""
    indices = list(labels)[-MAX_LABEL_COUNT:]
    if not indices:
        return margins
    targets = np.array([labels[index] for index in indices], np.float64)
    kernel = prior.bias_variance + prior.kernel_variance * _compute_kernel(descriptors, descriptors[indices])
    covariance, weights = kernel[indices].astype(np.float64), np.zeros(len(indices))
    # Newton's method for the Laplace approximation. The constant bound on the curvature guarantees convergence.
    inverse = np.linalg.inv(np.eye(len(indices)) + prior.slope**2 / 4 * covariance)
    for _ in range(NEWTON_STEP_COUNT):
        probabilities = compute_sigmoid(prior.slope * (margins[indices] + covariance @ weights))
        weights += inverse @ (prior.slope * (targets - probabilities) - weights)
    return margins + kernel @ weights.astype(np.float32)


def compute_logit(scores: NDArray[np.floating] | float) -> NDArray[np.float64]:
    clipped = np.clip(np.asarray(scores, np.float64), 1e-4, 1 - 1e-4)
    return np.log(clipped / (1 - clipped))


def compute_sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return (1 + np.tanh(logits / 2)) / 2


def _compute_kernel(first: Descriptors, second: Descriptors) -> NDArray[np.float32]:
    distances = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return np.exp(distances.clip(0) / -2)
