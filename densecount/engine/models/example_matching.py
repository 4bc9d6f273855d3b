"""The similarity between each cell of an image and a set of example objects, which conditions the example head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from densecount.engine.models.detectors.dense_decoding import ANCHOR_SIDE
from densecount.engine.models.encoder import (
    COARSE_BLOCK_CHANNELS,
    COARSE_CHANNELS,
    COARSE_STRIDE,
    FINE_CHANNELS,
    FINE_STRIDE,
)

COLOUR_LEVELS, COLOUR_STRIDE = 4, 4  # the histogram's bins along each RGB axis, and the spacing of its samples
MAP_CHANNELS = FINE_CHANNELS, COARSE_CHANNELS, COLOUR_LEVELS**3
MAP_STRIDES = FINE_STRIDE, COARSE_STRIDE, FINE_STRIDE
POOLED_FRACTION = 0.6  # of a box's width and height. The rest is often background
MIN_VARIANCE = 0.003  # so that standardisation does not amplify the noise of a flat image
LEARNED_SPACE_COUNT, LEARNED_SPACE_CHANNELS = 2, 32
SPACE_COUNT = 2 + COARSE_CHANNELS // COARSE_BLOCK_CHANNELS + LEARNED_SPACE_COUNT
SIMILARITY_CHANNELS = 4 * SPACE_COUNT + 4
COSINE_GAIN = 3
MIN_DISTANCE = 0.03  # added to 1 - cosine, since identical examples have none


class FeatureMaps(NamedTuple):
    """The `EncoderFeatures`, and each cell's colour histogram. A descriptor concatenates the three, pooled in a box."""

    fine: Tensor
    coarse: Tensor
    colours: Tensor


class ExampleQuery(NamedTuple):
    """All that the network needs of the examples. Each tensor has a leading axis of images, or of 1 for all images."""

    descriptors: Tensor  # (images, examples, channels)
    is_example: Tensor  # (images, examples): false for padding
    sides: Tensor  # (images, examples, 2): width and height in input pixels
    mean: Tensor  # (images, channels): of the cells of the examples' image
    deviation: Tensor  # their standard deviation


class ExampleMatcher(nn.Module):
    """Compares cells with examples by cosine, in several feature spaces: each encoder block, colour, and learned ones.

    The examples' mutual cosine in each space tells the head how much the objects vary in it.
    """

    def __init__(self) -> None:
        super().__init__()
        width = LEARNED_SPACE_COUNT * LEARNED_SPACE_CHANNELS
        self.projections = nn.ModuleList(nn.Linear(channels, width, bias=False) for channels in MAP_CHANNELS)
        self.to_spaces = nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Linear(width, width, bias=False))

    def forward(self, maps: FeatureMaps, query: ExampleQuery) -> Tensor:
        """(images, SIMILARITY_CHANNELS, rows, columns), at stride 8."""
        fine, coarse, colours = (level.permute(0, 2, 3, 1) for level in maps)
        cell_spaces = split_fixed_spaces([fine, coarse, _average_neighbours(colours)], query)
        descriptors = query.descriptors[:, None].split(MAP_CHANNELS, 3)
        example_spaces = split_fixed_spaces(descriptors, query)
        fine, coarse, colours = self._project_levels([fine, coarse, colours])
        cell_spaces += self._split_learned_spaces(_average_neighbours(fine + colours + _upsample_map(coarse)))
        example_spaces += self._split_learned_spaces(torch.stack(self._project_levels(descriptors)).sum(0))

        weights = query.is_example / query.is_example.sum(1, keepdim=True)
        is_pair = query.is_example[:, None] & query.is_example[:, :, None]
        is_pair = is_pair.triu(1)
        pair_count = is_pair.sum((1, 2))
        log_sides = ((query.sides / ANCHOR_SIDE).log() * weights[..., None]).sum(1)
        channels, constants = [], [*(2 * log_sides).unbind(1), pair_count.clamp(max=3) / 3, weights.sum(1)]
        for cells, examples in zip(cell_spaces, example_spaces, strict=True):
            examples = F.normalize(examples[:, 0], dim=2)
            cosines = cells @ examples.mT[:, None] / torch.linalg.vector_norm(cells, dim=3, keepdim=True).clamp(1e-6)
            maximum = cosines.masked_fill(~query.is_example[:, None, None], -1).amax(3)
            mean = (cosines * weights[:, None, None]).sum(3)
            mutual = (examples @ examples.mT * is_pair).sum((1, 2)) / pair_count.clamp(min=1)
            distance_ratio = (1 + MIN_DISTANCE - mean) / (1 + MIN_DISTANCE - mutual[:, None, None])
            values = torch.stack([COSINE_GAIN * mean, COSINE_GAIN * maximum, distance_ratio.log()], 3)
            channels.append(values if values.shape[1] == fine.shape[1] else _upsample_map(values))
            constants.append(COSINE_GAIN * mutual)
        channels.append(torch.stack(constants, 1)[:, None, None].expand(*fine.shape[:3], -1))
        return torch.cat(channels, 3).permute(0, 3, 1, 2)

    def _project_levels(self, levels: Sequence[Tensor]) -> list[Tensor]:
        return [projection(level) for projection, level in zip(self.projections, levels, strict=True)]

    def _split_learned_spaces(self, projected: Tensor) -> list[Tensor]:
        return list(self.to_spaces(projected).chunk(LEARNED_SPACE_COUNT, 3))


def split_fixed_spaces(levels: Sequence[Tensor], query: ExampleQuery) -> list[Tensor]:
    """The spaces that need no training, from the three (images, rows, columns, channels) parts of descriptors."""
    means, deviations = (values[:, None, None].split(MAP_CHANNELS, 3) for values in (query.mean, query.deviation))
    fine, coarse = (torch.addcmul(-means[i] / deviations[i], levels[i], 1 / deviations[i]) for i in range(2))
    # The cosine of the square roots of two histograms is their Bhattacharyya coefficient.
    return [fine, *coarse.split(COARSE_BLOCK_CHANNELS, 3), levels[2].clamp(min=0).sqrt()]


def compute_colour_histograms(pixels: Tensor) -> Tensor:
    """From (images, 3, height, width) values of 0 to 1, each cell's histogram, interpolated between bins."""
    samples = F.avg_pool2d(pixels, COLOUR_STRIDE).permute(0, 2, 3, 1) * (COLOUR_LEVELS - 1)
    levels = torch.arange(COLOUR_LEVELS, device=pixels.device)
    red, green, blue = (1 - (samples[..., None] - levels).abs()).clamp(min=0).unbind(3)
    bins = red[..., :, None, None] * green[..., None, :, None] * blue[..., None, None, :]
    return F.avg_pool2d(bins.flatten(3).permute(0, 3, 1, 2), FINE_STRIDE // COLOUR_STRIDE)


def pool_descriptors(maps: FeatureMaps, boxes: Tensor) -> Tensor:
    """(boxes, channels), from the float32 maps of one image."""
    inset = (boxes[:, 2:] - boxes[:, :2]) * (1 - POOLED_FRACTION) / 2
    regions = boxes + torch.cat([inset, -inset], 1)
    pooled = [
        roi_align(level, [regions], 1, 1 / stride, sampling_ratio=3, aligned=True)
        for level, stride in zip(maps, MAP_STRIDES, strict=True)
    ]
    return torch.cat(pooled, 1).flatten(1)


def compute_cell_statistics(images: Sequence[FeatureMaps]) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each descriptor channel, over the cells of all images."""
    cells = [
        torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in levels]) for levels in zip(*images, strict=True)
    ]
    mean = torch.cat([level.mean(0) for level in cells])
    mean_square = torch.cat([level.square().mean(0) for level in cells])
    return mean, (mean_square - mean.square() + MIN_VARIANCE).sqrt()


def _average_neighbours(cells: Tensor) -> Tensor:
    """Over 3 x 3 cells, which is about the area that an example's descriptor is pooled from."""
    return F.avg_pool2d(cells.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False).permute(0, 2, 3, 1)


def _upsample_map(cells: Tensor) -> Tensor:
    return F.interpolate(cells.permute(0, 3, 1, 2), scale_factor=2.0, mode="bilinear").permute(0, 2, 3, 1)
