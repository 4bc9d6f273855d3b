"""Compare `suggest` with random selection: from 3 labelled images, add 5 by each strategy, train, and score.

python tests/benchmarks/suggesting.py LABELLED_POOL TEST STEPS
"""

import sys
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np

from densecount.core.dataset import TrainingData
from densecount.core.detections import SCORE_FLOOR
from densecount.engine.devices import choose_device
from densecount.engine.distributed import DistributedContext
from densecount.engine.training.budget import Budget
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.engine.training.runner import StageRunner
from densecount.engine.training.stores import DirectoryStore
from densecount.evaluation.metrics import compute_metrics
from densecount.inference.coverage import sort_by_coverage
from densecount.recipes.loading import load_recipe
from densecount.workflows.datasets import read_labelled_dataset
from densecount.workflows.models import load_predictor
from densecount.workspace.settings import Workspace

INITIAL_COUNT, ADDED_COUNT, SEED_COUNT = 3, 5, 3


def train_model(images, classes, seed, step_count):
    data = TrainingData(classes=classes, labelled=tuple(images))
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = Workspace(Path(temporary_directory))
        request = TrainingRequest(load_recipe("dense"), data, "pretrain", Budget(steps=step_count), seed)
        plan = resolve_plan(request, DistributedContext(choose_device("auto")))
        model = StageRunner(plan).run_plan(DirectoryStore.create_under(workspace.root, plan))
        return load_predictor(workspace, model, thread_count=1)


if __name__ == "__main__":
    pool, test = (read_labelled_dataset(Path(directory)) for directory in sys.argv[1:3])
    results = {"random": [], "suggested": []}
    for seed in range(SEED_COUNT):
        shuffled = [pool.labelled[index] for index in np.random.default_rng(seed).permutation(len(pool.labelled))]
        initial_images, candidates = shuffled[:INITIAL_COUNT], shuffled[INITIAL_COUNT:]
        images = {image.path: image for image in candidates}
        paths = sort_by_coverage(list(images), [image.path for image in initial_images])
        suggested_images = [images[path] for path in paths[:ADDED_COUNT]]
        for strategy, added_images in {"random": candidates[:ADDED_COUNT], "suggested": suggested_images}.items():
            predictor = train_model(initial_images + added_images, pool.classes, seed, int(sys.argv[3]))
            detections = [predictor.detect_objects(image.path, SCORE_FLOOR) for image in test.labelled]
            scores = compute_metrics(
                [image.labels for image in test.labelled], detections, test.classes, predictor.card.threshold
            )
            results[strategy].append((scores.AP, scores.MAE))
            print(f"seed {seed}, {strategy}: AP {scores.AP:.1f}, MAE {scores.MAE:.1f}", file=sys.stderr)
    for strategy, runs in results.items():
        for name, values in zip(("AP", "MAE"), zip(*runs, strict=True), strict=True):
            print(f"{strategy} {name}: {fmean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})")
