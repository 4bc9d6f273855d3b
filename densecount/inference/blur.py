"""Measuring blur, and compensating for it. Blur lowers all scores, so that many objects would miss the threshold."""

from dataclasses import replace

import numpy as np

from densecount.core.boxes import Boxes
from densecount.core.detections import Detections
from densecount.core.images import Pixels, crop_centre

FINE_LAG = 1 / 15  # in object sizes
COARSE_LAG_FACTOR = 4
SHARP_DETAIL_RATIO = 0.28  # the ends in a sharp photo have this or more, and blurred ones about 0.1
MIN_SHARPNESS, THRESHOLD_EXPONENT = 0.3, 0.6
MAX_MEASURED_SIDE = 640


def measure_sharpness(pixels: Pixels, boxes: Boxes, object_size: float) -> float:
    """From `MIN_SHARPNESS` to 1: the fine detail among `boxes` over the coarse, along the axis that has less."""
    (left, top), (right, bottom) = np.percentile(boxes[:, :2], 10, 0).clip(0), np.percentile(boxes[:, 2:], 90, 0)
    region = crop_centre(pixels[int(top) : int(bottom), int(left) : int(right)], MAX_MEASURED_SIDE)
    green, fine_lag = region[..., 1].astype(np.int16), max(1, round(FINE_LAG * object_size))
    coarse_lag = COARSE_LAG_FACTOR * fine_lag
    if min(green.shape) <= 2 * coarse_lag:
        return 1
    ratios = [_measure_detail(rows, fine_lag) / _measure_detail(rows, coarse_lag) for rows in (green, green.T)]
    return float(np.clip(min(ratios) / SHARP_DETAIL_RATIO, MIN_SHARPNESS, 1))


def _measure_detail(rows: np.ndarray, lag: int) -> float:
    """The mean absolute second difference down the columns. It is above 0."""
    return float(np.abs(rows[2 * lag :] + rows[: -2 * lag] - 2 * rows[lag:-lag]).mean()) + 1e-6


def compensate_scores(detections: Detections, sharpness: float, threshold: float) -> Detections:
    """Raise the scores so that the best threshold at this `sharpness` maps to `threshold`. Their order is kept."""
    if sharpness == 1:
        return detections
    scores = np.interp(detections.scores, (0, threshold * sharpness**THRESHOLD_EXPONENT, 1), (0, threshold, 1))
    return replace(detections, scores=scores.astype(np.float32))
