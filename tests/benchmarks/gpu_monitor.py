"""GPU utilisation, sampled by nvidia-smi while a command runs."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from statistics import fmean

SAMPLE_INTERVAL_MS = 100


def build_query_command(fields):
    """The query is for the GPU that torch calls cuda:0."""
    gpu_id = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or "0"
    return ["nvidia-smi", f"--id={gpu_id}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]


@contextmanager
def sample_gpu(device):
    """Yields a list of percentages, filled when the block ends. It stays empty on a CPU, or without nvidia-smi."""
    samples = []
    if device != "cuda" or not shutil.which("nvidia-smi"):
        yield samples
        return
    command = [*build_query_command("utilization.gpu"), f"--loop-ms={SAMPLE_INTERVAL_MS}"]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        try:
            yield samples
        finally:
            process.terminate()
            try:
                process.wait(2)
            except subprocess.TimeoutExpired:
                process.kill()
        output.seek(0)
        # Unsupported fields read "[N/A]", and the last line can be incomplete.
        samples += map(int, re.findall(r"^(\d+)\n", output.read(), re.MULTILINE))


def format_utilisation(samples):
    if not samples:
        return "GPU utilisation not measured"
    busy_indices = [index for index, value in enumerate(samples) if value]
    busy_span = samples[busy_indices[0] : busy_indices[-1] + 1] if busy_indices else [0]
    return (
        f"GPU utilisation {fmean(samples):.0f}% over the whole command, "
        f"{fmean(busy_span):.0f}% from the first to the last busy sample ({len(samples)} samples)"
    )
