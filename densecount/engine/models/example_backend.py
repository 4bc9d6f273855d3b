"""The backend that detects objects like a set of examples."""

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn import functional as F

from densecount.core.boxes import Boxes, compute_centres
from densecount.core.detections import Detections
from densecount.core.images import Pixels, hash_pixels
from densecount.engine.devices import enable_autocast, get_half_precision, keep_freed_memory, translate_memory_errors
from densecount.engine.models.detectors.base import normalise_and_pad_images
from densecount.engine.models.detectors.dense_decoding import select_detections
from densecount.engine.models.encoder import SIZE_MULTIPLE, Encoder, create_encoder
from densecount.engine.models.example_head import ExampleNetwork, load_example_network
from densecount.engine.models.example_matching import (
    MAP_CHANNELS,
    ExampleQuery,
    FeatureMaps,
    compute_cell_statistics,
    compute_colour_histograms,
    pool_descriptors,
    split_fixed_spaces,
)
from densecount.engine.models.torch_backend import OUT_OF_MEMORY_ADVICE
from densecount.inference.backend import ENCODER_TILING
from densecount.inference.example_scoring import ConditionedBackend
from densecount.inference.tiles import split_image

NMS_IOU = 0.4
MAX_CACHED_BYTES = 300_000_000  # about 10 megapixels


class TileEncoder:
    """Keeps the latest maps, since a tile is needed for its examples and then for each pass of the head."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._cache: LRUCache[bytes, FeatureMaps] = LRUCache(
            MAX_CACHED_BYTES, lambda maps: sum(level.nbytes for level in maps)
        )
        self._lock = threading.Lock()  # which also lets torch use every core for one tile

    def encode_tile(self, pixels: Pixels) -> FeatureMaps:
        key = hash_pixels(pixels)
        with self._lock:
            if key not in self._cache:
                self._cache[key] = compute_feature_maps(self._encoder, [pixels])
            return self._cache[key]


class ExampleBackend(ConditionedBackend):
    tiling = ENCODER_TILING
    colour_channels = slice(-MAP_CHANNELS[-1], None)

    def __init__(
        self, encoder: TileEncoder, network: ExampleNetwork, query: ExampleQuery, counter_descriptors: Tensor
    ) -> None:
        self._encoder, self._network, self._query = encoder, network, query
        self._counter_descriptors = counter_descriptors
        self.example_embeddings = self._embed_descriptors(query.descriptors[0]).cpu().numpy()
        self.counter_example_embeddings = self._embed_descriptors(counter_descriptors).cpu().numpy()

    @translate_memory_errors(OUT_OF_MEMORY_ADVICE)
    def replace_examples(self, image: Pixels, examples: Boxes) -> "ExampleBackend":
        query = _build_query(self._encoder, image, examples)
        return ExampleBackend(self._encoder, self._network, query, self._counter_descriptors)

    @translate_memory_errors(OUT_OF_MEMORY_ADVICE)
    @torch.no_grad()
    def predict_batch(self, images: Sequence[Pixels], min_score: float) -> list[Detections]:
        return [self._predict_image(image, min_score) for image in images]

    def _predict_image(self, image: Pixels, min_score: float) -> Detections:
        maps = self._encoder.encode_tile(image)
        boxes, scores, classes = select_detections(self._network(maps, self._query), min_score, NMS_IOU)[0]
        embeddings = self._embed_descriptors(pool_descriptors(maps, boxes))
        return Detections(*(values.cpu().numpy() for values in (boxes, scores, classes, embeddings)))

    def _embed_descriptors(self, descriptors: Tensor) -> Tensor:
        spaces = split_fixed_spaces(descriptors[None, None].split(MAP_CHANNELS, 3), self._query)
        return torch.cat([F.normalize(space[0, 0], dim=1) for space in spaces], 1) / len(spaces) ** 0.5


@translate_memory_errors(OUT_OF_MEMORY_ADVICE)
def load_example_backend(
    image: Pixels, examples: Boxes, counter_examples: Boxes, device: torch.device
) -> ExampleBackend:
    """With the pretrained weights. The boxes are in `image`, which is at the input scale."""
    keep_freed_memory()
    encoder, network = _load_networks(device)
    tile_encoder = TileEncoder(encoder)
    query = _build_query(tile_encoder, image, examples)
    counter_query = _build_query(tile_encoder, image, counter_examples) if len(counter_examples) else None
    counter_descriptors = counter_query.descriptors[0] if counter_query else query.descriptors[0, :0]
    return ExampleBackend(tile_encoder, network, query, counter_descriptors)


def _build_query(encoder: TileEncoder, image: Pixels, boxes: Boxes) -> ExampleQuery:
    """Only the tiles that contain `boxes` are encoded."""
    tile_maps = []
    descriptors: dict[int, Tensor] = {}
    centres = compute_centres(boxes).clip(0, image.shape[1::-1])
    for tile in split_image(image, ExampleBackend.tiling):
        if rows := np.flatnonzero(tile.contains_points(centres)).tolist():
            tile_maps.append(maps := encoder.encode_tile(tile.pixels))
            pooled = pool_descriptors(maps, torch.from_numpy(boxes[rows] - tile.offset).to(maps.fine.device))
            descriptors.update(zip(rows, pooled, strict=True))
    mean, deviation = compute_cell_statistics(tile_maps)
    sides = torch.from_numpy(boxes[:, 2:] - boxes[:, :2]).to(mean.device)
    ordered = torch.stack([descriptors[row] for row in range(len(boxes))])
    return ExampleQuery(*(values[None] for values in (ordered, sides[:, 0] > 0, sides, mean, deviation)))


@cache
def _load_networks(device: torch.device) -> tuple[Encoder, ExampleNetwork]:
    return create_encoder().to(device), load_example_network().to(device)


@torch.no_grad()
def compute_feature_maps(encoder: Encoder, images: Sequence[Pixels]) -> FeatureMaps:
    """The float32 maps of images of one shape, on the encoder's device."""
    device = next(encoder.parameters()).device
    pixels = torch.from_numpy(np.stack(images)).to(device)
    inputs = normalise_and_pad_images(pixels, SIZE_MULTIPLE)
    with enable_autocast(device, get_half_precision(device)):
        fine, coarse = encoder(inputs)
    padding = 0, inputs.shape[3] - pixels.shape[2], 0, inputs.shape[2] - pixels.shape[1]
    colours = compute_colour_histograms(F.pad(pixels.permute(0, 3, 1, 2) / 255, padding, "replicate"))
    return FeatureMaps(fine.float(), coarse.float(), colours)
