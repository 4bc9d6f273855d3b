import logging
import os
import sys

import pytest
from hypothesis import settings

from densecount.cli.app import main
from densecount.core.channel_selection import set_channels_option, set_default_channels

os.environ["HF_HUB_OFFLINE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if IS_WORKER := "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the other workers have the other cores
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
SLOWEST_TEST_FILES = "test_docs.py", "test_simulated_device.py"


def pytest_collection_modifyitems(items):
    """A slow test that starts last leaves the other workers idle."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_TEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    """One cache for the whole run, so that each architecture is exported once and the user's cache is not touched."""
    with pytest.MonkeyPatch.context() as patch:
        base_directory = tmp_path_factory.getbasetemp()
        patch.setenv("DENSECOUNT_CACHE", str((base_directory.parent if IS_WORKER else base_directory) / "user-cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def disable_torch_trace_log():
    """pytest gives a handler to each logger that does not propagate, and torch then logs every step of an export."""
    logger = logging.getLogger("torch.__trace")
    logger.propagate = True
    logger.handlers.clear()


@pytest.fixture(autouse=True)
def reset_channel_selection():
    yield
    set_channels_option(None)
    set_default_channels(None)


@pytest.fixture(scope="session")
def pretrained_encoder():
    """The only download of the tests, unless the weights are cached."""
    from densecount.engine.models.encoder import fetch_encoder_weights

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        fetch_encoder_weights()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command line in an empty directory, and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["densecount", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
