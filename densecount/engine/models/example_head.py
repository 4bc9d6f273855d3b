"""The large network's head: each cell at stride 8 predicts a score and a box from the encoder's features."""

import copy
import math
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import Conv2dNormActivation

from densecount.engine.models.detectors.base import HeadOutputs
from densecount.engine.models.detectors.dense import INITIAL_SCORE, create_prediction_layer
from densecount.engine.models.encoder import COARSE_CHANNELS, FINE_CHANNELS, FINE_STRIDE, EncoderFeatures
from densecount.engine.models.example_matching import SIMILARITY_CHANNELS, ExampleMatcher, ExampleQuery, FeatureMaps
from densecount.errors import DensecountError
from densecount.inference.card import STARTER_DIRECTORY

HEAD_WEIGHTS_PATH = STARTER_DIRECTORY.parent / "example_head.safetensors"
HIDDEN_CHANNELS, COARSE_HIDDEN_CHANNELS = 64, 96
FEATURE_DROPOUT = 0.2  # of whole channels, so that the head does not depend on features specific to its training images


class ExampleHead(nn.Module):
    """With a similarity map it detects objects like the examples. Without one it detects every repeated object."""

    def __init__(self, class_count: int = 1) -> None:
        super().__init__()
        width = HIDDEN_CHANNELS
        self.coarse_lateral = nn.Sequential(
            Conv2dNormActivation(COARSE_CHANNELS, COARSE_HIDDEN_CHANNELS, 1),
            nn.Conv2d(COARSE_HIDDEN_CHANNELS, 4 * width, 1, bias=False),
            nn.PixelShuffle(2),
            nn.BatchNorm2d(width),
        )
        self.fine_lateral = Conv2dNormActivation(FINE_CHANNELS, width, 1)
        self.similarity_lateral = nn.Sequential(
            nn.Conv2d(SIMILARITY_CHANNELS, width, 1), nn.ReLU(inplace=True), nn.Conv2d(width, width, 1)
        )
        self.tower = nn.Sequential(*(Conv2dNormActivation(width, width, dilation=dilation) for dilation in (1, 2, 1)))
        self.to_logits = create_prediction_layer(width, class_count, math.log(INITIAL_SCORE / (1 - INITIAL_SCORE)))
        self.to_offsets = create_prediction_layer(width, 4, 0)

    def forward(self, features: EncoderFeatures, similarity: Tensor | None = None) -> HeadOutputs:
        """`similarity` is (images, SIMILARITY_CHANNELS, rows, columns) at stride 8. None is equivalent to zeros."""
        fine, coarse = (F.dropout2d(level, FEATURE_DROPOUT, self.training) for level in features)
        if similarity is None:
            similarity = fine.new_zeros(1, SIMILARITY_CHANNELS, 1, 1)
        hidden = self.tower(self.fine_lateral(fine) + self.coarse_lateral(coarse) + self.similarity_lateral(similarity))
        logits, offsets = (
            layer(hidden).float().permute(0, 2, 3, 1).unsqueeze(3) for layer in (self.to_logits, self.to_offsets)
        )
        return HeadOutputs([logits], [offsets], [hidden], (fine.shape[3] * FINE_STRIDE, fine.shape[2] * FINE_STRIDE))


class ExampleNetwork(nn.Module):
    """The trained part of counting by example: the matcher, and the head that it conditions."""

    def __init__(self) -> None:
        super().__init__()
        self.matcher, self.head = ExampleMatcher(), ExampleHead()

    def forward(self, maps: FeatureMaps, query: ExampleQuery, is_conditioned: Tensor | None = None) -> HeadOutputs:
        """An image whose `is_conditioned` is false gets a similarity of zero."""
        similarity = self.matcher(maps, query)
        if is_conditioned is not None:
            similarity = similarity * is_conditioned[:, None, None, None]
        return self.head(EncoderFeatures(maps.fine, maps.coarse), similarity)


def load_example_network(path: Path = HEAD_WEIGHTS_PATH) -> ExampleNetwork:
    """In evaluation mode."""
    network = ExampleNetwork()
    try:
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise DensecountError(f"{path} is missing or damaged: install densecount again.") from error
    return network.eval()


def load_example_head(class_count: int = 1) -> ExampleHead:
    """The pretrained head alone, in evaluation mode. Every class starts from its one score."""
    head, state = ExampleHead(class_count), load_example_network().head.state_dict()
    for key in ("to_logits.weight", "to_logits.bias"):
        state[key] = state[key].repeat_interleave(class_count, 0)
    head.load_state_dict(state)
    return head.eval()


def save_example_network(network: ExampleNetwork, path: Path) -> None:
    """In float16."""
    state = copy.deepcopy(network).to("cpu", torch.float16).state_dict()
    path.write_bytes(save({key: value.contiguous() for key, value in state.items()}))
