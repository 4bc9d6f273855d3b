import huggingface_hub
import pytest
import torch

from densecount.engine.models import encoder
from densecount.errors import EncoderUnavailableError


def test_cached_weights_load_without_a_request_and_give_normalised_maps(pretrained_encoder, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("a request was made"))
    fine, coarse = encoder.create_encoder()(torch.randn(2, 3, 64, 96, generator=torch.manual_seed(0)))
    assert (fine.shape, coarse.shape) == ((2, encoder.FINE_CHANNELS, 8, 12), (2, encoder.COARSE_CHANNELS, 4, 6))
    assert torch.allclose(coarse.std(1), torch.tensor(1.0), atol=0.01)


def test_an_empty_cache_offline_names_the_download_and_the_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(EncoderUnavailableError, match="could not be downloaded from huggingface") as error:
        encoder.fetch_encoder_weights()
    assert str(tmp_path) in str(error.value)


def test_damaged_weights_are_named(monkeypatch, tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(b"truncated")
    monkeypatch.setattr(encoder, "fetch_encoder_weights", lambda: path)
    with pytest.raises(EncoderUnavailableError, match=r"damaged: delete .*model\.safetensors"):
        encoder.create_encoder()
