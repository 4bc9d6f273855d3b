"""The result of `count` for each input."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from densecount.inference.result import Count


@dataclass(frozen=True)
class CountResult:
    image_path: Path
    model_directory: Path
    count: Count
    overlay_path: Path | None = None

    def to_json(self, mm_per_pixel: float | None = None) -> dict[str, Any]:
        count, rejection = self.count, self.count.rejection
        return {
            "image": str(self.image_path),
            "count": len(count),
            "range": list(count.range),
            "per_class": count.per_class,
            "bundles": count.bundles,
            "doubtful": count.doubtful,
            "warnings": list(count.warnings),
            "truncated": count.is_truncated,
            **({"rejection": {"count": len(rejection.detections), "reason": rejection.reason}} if rejection else {}),
            "model": str(self.model_directory),
            **({"picture": str(self.overlay_path)} if self.overlay_path else {}),
            "boxes": count.boxes.astype(np.float64).round(2).tolist(),
            "scores": count.scores.astype(np.float64).round(5).tolist(),
            "labels": count.labels,
            **({"sizes_mm": count.compute_sizes_mm(mm_per_pixel)} if mm_per_pixel else {}),
        }


@dataclass(frozen=True)
class CountFailure:
    image_path: Path
    error: str

    def to_json(self) -> dict[str, Any]:
        return {"image": str(self.image_path), "error": self.error}
