"""Training the example head. Its samples are cached features, not images, so the training loop does not apply."""

from collections.abc import Sequence

import numpy as np
import torch

from densecount.core.reporting import Reporter
from densecount.engine.devices import keep_freed_memory
from densecount.engine.models.detectors.dense_decoding import STRIDE, decode_boxes
from densecount.engine.models.detectors.dense_loss import compute_dense_losses
from densecount.engine.models.encoder import create_encoder
from densecount.engine.models.example_backend import compute_feature_maps
from densecount.engine.models.example_head import ExampleNetwork
from densecount.engine.models.example_matching import FeatureMaps
from densecount.engine.training.optimisers import build_optimiser, compute_learning_rate, set_learning_rate
from densecount.engine.transforms.example_tasks import EncodedScene, sample_task_batch
from densecount.recipes.schema import OptimiserConfig
from densecount.rendering.objects import render_object_scene

SCENE_SIDE = 320
BATCH_SIZE = 10
CELLS_PER_OBJECT, BOX_WEIGHT, MAX_GRADIENT_NORM = 6, 2, 10
OPTIMISER = OptimiserConfig(kind="adamw", muon=True, learning_rate=0.002, weight_decay=0.05, warmup=0.02)


def encode_scenes(seeds: Sequence[int], device: torch.device, reporter: Reporter) -> list[EncodedScene]:
    """The scenes of `seeds` that have an object to use as an example. Each takes about 1.5 MB of memory."""
    keep_freed_memory()
    encoder, scenes = create_encoder().to(device), []
    for index, seed in enumerate(seeds, 1):
        scene = render_object_scene(seed, SCENE_SIDE)
        maps = FeatureMaps(*(level.cpu() for level in compute_feature_maps(encoder, [scene.pixels])))
        scenes.append(EncodedScene.from_maps(scene, maps, np.random.default_rng(seed)))
        reporter.report_progress("Encoding", index / len(seeds), {})
    return [scene for scene in scenes if scene.examples]


def train_example_network(
    scenes: Sequence[EncodedScene], step_count: int, device: torch.device, reporter: Reporter
) -> ExampleNetwork:
    torch.manual_seed(0)
    network, rng = ExampleNetwork().to(device, memory_format=torch.channels_last), np.random.default_rng(0)  # type: ignore[call-overload]
    optimiser = build_optimiser(OPTIMISER, network)
    for step in range(step_count):
        batch = sample_task_batch(scenes, BATCH_SIZE, rng, device)
        outputs = network(batch.maps, batch.query, batch.is_conditioned)
        score_loss, box_loss = compute_dense_losses(
            outputs.logits[0][:, :, :, 0], decode_boxes(outputs), batch.targets, STRIDE, CELLS_PER_OBJECT
        )
        optimiser.zero_grad()
        (score_loss + BOX_WEIGHT * box_loss).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        set_learning_rate(optimiser, compute_learning_rate(OPTIMISER, step / step_count))
        optimiser.step()
        losses = {"loss/score": score_loss.item(), "loss/box": BOX_WEIGHT * box_loss.item()}
        reporter.report_progress("Training", (step + 1) / step_count, losses)
    return network.eval()
