"""What Dual Consistency costs over a supervised step and the teacher's forward pass, for the same three images.

python tests/benchmarks/consistency_cost.py LABELLED [RECIPE [KEY=VALUE...]] [--device DEVICE] [--warm-up STEPS]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from densecount.core.dataset import ImageInfo, TrainingData
from densecount.engine.devices import choose_device, enable_autocast
from densecount.engine.distributed import DistributedContext
from densecount.engine.step_info import StepInfo
from densecount.engine.training.budget import Budget
from densecount.engine.training.plan import TrainingRequest
from densecount.engine.training.planner import resolve_plan
from densecount.engine.training.runner import StageRunner
from densecount.engine.training.session import StageSession
from densecount.engine.training.steps import generate_steps
from densecount.engine.training.stores import DirectoryStore
from densecount.engine.training.training_set import TrainingSet
from densecount.recipes.loading import load_recipe
from densecount.workflows.datasets import read_labelled_dataset

UNTIMED_STEPS, TIMED_STEPS = 3, 10


def measure_median_seconds(steps):
    """Each step must end with a read from the device."""
    return float(np.median(np.diff([time.perf_counter() for _ in steps])[UNTIMED_STEPS - 1 :]))


def measure_costs(plan, initial_model):
    """The seconds of a step of the last stage, and of a forward pass to the detections."""
    stage, step_count = plan.stages[-1], UNTIMED_STEPS + TIMED_STEPS
    session = StageSession(plan, stage, TrainingSet(stage.recipe, plan.request.data), initial_model)
    step_seconds = measure_median_seconds(session.run_steps(generate_steps(step_count)))
    images, detector = (
        session.batch_sampler.sample_batch(stage.data.labelled, (), StepInfo(0, 0)).images,
        session.method.get_trained_detector(),
    )
    with torch.no_grad(), enable_autocast(plan.distributed.device, stage.precision):
        passes = (detector.detect_objects(detector(images), 0.05)[0].boxes.cpu() for _ in range(step_count))
        return step_seconds, measure_median_seconds(passes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labelled", type=Path)
    parser.add_argument("recipe", nargs="?", default="dual-consistency")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--warm-up", type=int, default=60, help="an untrained detector finds thousands of boxes")
    arguments = parser.parse_args()
    dataset, distributed = (
        read_labelled_dataset(arguments.labelled),
        DistributedContext(choose_device(arguments.device)),
    )
    data = TrainingData(classes=dataset.classes, labelled=dataset.labelled[:3])
    data = replace(data, unlabelled=tuple(ImageInfo(image.path, image.size) for image in dataset.labelled[3:6]))
    recipes = [
        load_recipe(arguments.recipe, [*arguments.overrides, f"ssl.method.kind={kind}"])
        for kind in ("supervised", "dual_consistency")
    ]
    plans = [resolve_plan(TrainingRequest(recipe, data), distributed) for recipe in recipes]
    warm_up_plan = resolve_plan(
        TrainingRequest(recipes[0], data, "pretrain", Budget(steps=arguments.warm_up)),
        distributed,
    )
    with tempfile.TemporaryDirectory() as directory:
        # Only the weights are needed, and the export would take longer than all the rest.
        with (
            patch("densecount.engine.models.saving.export_onnx"),
            patch("densecount.engine.training.runner.prepare_export"),
        ):
            model = StageRunner(warm_up_plan).run_plan(DirectoryStore({"pretrain": Path(directory)}))
        (supervised, _), (step, teacher) = (measure_costs(plan, model) for plan in plans)
    is_cuda = distributed.device.type == "cuda"
    memory = f"; peak GPU memory {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if is_cuda else ""
    print(f"{step:.3f} s against {supervised:.3f} + {teacher:.3f} s: {step / (supervised + teacher):.2f}x{memory}")
