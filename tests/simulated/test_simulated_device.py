import subprocess
import sys
from pathlib import Path


def test_the_cases_pass_on_the_simulated_device(tmp_path):
    """The device changes torch's global state, so the cases need a process of their own."""
    options = "-q", "--numprocesses=0", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'cases'}"
    command = [sys.executable, "-m", "pytest", *options, Path(__file__).with_name("cases.py")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
