"""The frozen image encoder of the large network: SAM 2.1's Hiera-tiny, in timm."""

from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import timm
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from densecount.errors import EncoderUnavailableError

REPOSITORY, WEIGHTS_FILE = "facebook/sam2.1-hiera-tiny", "model.safetensors"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
KEY_PREFIX = "vision_encoder.backbone."
CHECKPOINT_NAMES = {
    "norm": "layer_norm",
    "mlp.fc1": "mlp.proj_in",
    "mlp.fc2": "mlp.proj_out",
    "embed.proj": "embed.projection",
}

SIZE_MULTIPLE = 32
FINE_STRIDE, COARSE_STRIDE = 8, 16
FINE_BLOCK, COARSE_BLOCKS = 2, (6, 9)
FINE_CHANNELS, COARSE_BLOCK_CHANNELS = 192, 384
COARSE_CHANNELS = COARSE_BLOCK_CHANNELS * len(COARSE_BLOCKS)


class EncoderFeatures(NamedTuple):
    """Each block's output is layer-normalised. Both maps are in channels-last memory format."""

    fine: Tensor  # (images, FINE_CHANNELS, height / FINE_STRIDE, width / FINE_STRIDE)
    coarse: Tensor  # (images, COARSE_CHANNELS, height / COARSE_STRIDE, width / COARSE_STRIDE)


class Encoder(nn.Module):
    """Its global attention is quadratic in the pixel count, so inputs should be tiles of about 512 pixels a side."""

    def __init__(self) -> None:
        super().__init__()
        hiera: Any = timm.create_model("sam2_hiera_tiny", weight_init="skip")
        hiera.blocks, hiera.head = hiera.blocks[: COARSE_BLOCKS[-1] + 1], nn.Identity()
        self.hiera = hiera.requires_grad_(False)

    def forward(self, images: Tensor) -> EncoderFeatures:
        """`images` are normalised, with sides that are multiples of `SIZE_MULTIPLE`."""
        blocks = self.hiera.forward_intermediates(
            images, [FINE_BLOCK, *COARSE_BLOCKS], output_fmt="NHWC", intermediates_only=True, coarse=False
        )
        fine, *coarse = (F.layer_norm(block, block.shape[3:]) for block in blocks)
        return EncoderFeatures(fine.permute(0, 3, 1, 2), torch.cat(coarse, 3).permute(0, 3, 1, 2))


def create_encoder(is_pretrained: bool = True) -> Encoder:
    """A frozen encoder in evaluation mode. Pretrained weights are downloaded on first use."""
    encoder = Encoder().eval()
    if is_pretrained:
        path = fetch_encoder_weights()
        try:
            with safe_open(path, "pt") as file:
                state = {key: file.get_tensor(_get_checkpoint_key(key)) for key in encoder.hiera.state_dict()}
        except (OSError, SafetensorError) as error:
            raise EncoderUnavailableError(
                f"The image encoder's weights are damaged: delete {path.resolve()}, and they are downloaded again."
            ) from error
        encoder.hiera.load_state_dict(state)
    return encoder


def fetch_encoder_weights() -> Path:
    """The path in the Hugging Face cache. Only a cache miss uses the network, and shows a progress bar."""
    cached_path = huggingface_hub.try_to_load_from_cache(REPOSITORY, WEIGHTS_FILE, revision=REVISION)
    if isinstance(cached_path, str):
        return Path(cached_path)
    try:
        return Path(huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS_FILE, revision=REVISION))
    except Exception as error:  # the hub and its HTTP client share no base class
        raise EncoderUnavailableError(
            f"The image encoder {REPOSITORY} (156 MB) is not cached, and could not be downloaded from huggingface.co "
            f"({type(error).__name__}). Run the command once online, or copy {huggingface_hub.constants.HF_HUB_CACHE} "
            "from a computer that has."
        ) from error


def _get_checkpoint_key(timm_key: str) -> str:
    for timm_name, checkpoint_name in CHECKPOINT_NAMES.items():
        timm_key = timm_key.replace(timm_name, checkpoint_name)
    return KEY_PREFIX + timm_key
