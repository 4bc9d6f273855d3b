"""The count-only install, reproduced as a directory of links to the distributions of `requirements-count.txt`."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import tifffile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from densecount.core.installation import explain_missing_dependency
from tests.archives import write_archive
from tests.cli.miniature_archives import build_rebardsc_archives
from tests.coco_samples import write_image
from tests.fixed_model import save_model

ROOT = Path(__file__).parents[2]
REQUIREMENTS = [
    line for line in (ROOT / "requirements-count.txt").read_text("utf-8").splitlines() if not line.startswith("#")
]
MAX_INSTALL_BYTES = 450e6
# Runs each command in one process, then prints their results and the imported modules.
DRIVER = """
import contextlib, io, json, sys
from densecount.cli.app import main
results = []
for command in sys.argv[1:]:
    sys.argv = ["densecount", *command.split()]
    stdout, stderr = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main()
        except SystemExit as exit_request:
            results.append((exit_request.code, stderr.getvalue()))
print(json.dumps([results, list(sys.modules)]))
"""

# Corrects and confirms a photo in a new workspace, through the server.
REVIEW_DRIVER = """
import json, pathlib, threading, urllib.request
from densecount.review.server import ReviewServer
from densecount.review.session import ReviewSession
from densecount.workspace.settings import Workspace
server = ReviewServer(ReviewSession(Workspace(pathlib.Path("reviewed")), [pathlib.Path("image.jpg")]))
threading.Thread(target=server.serve_requests).start()
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
def send_request(path, **body):
    return opener.open(server.url + "api/photos" + path, json.dumps(body).encode() if body else None)
try:
    path = "/" + json.load(send_request(""))["photos"][0]["id"]
    photo = json.load(send_request(path))
    examples = {"type": "set_examples", "boxes": [[10, 10, 40, 40]]}
    try:
        raise AssertionError(send_request(path + "/edits", revision=photo["revision"], edit=examples))
    except urllib.error.HTTPError as error:
        assert "`pip install .`" in json.load(error)["error"]
    for edit in {"type": "remove", "mark_id": 0}, {"type": "confirm"}:
        photo = json.load(send_request(path + "/edits", revision=photo["revision"], edit=edit))
    assert photo["state"] == "confirmed"
    for resource in "/picture", "/objects.csv", "/tiles/0/0/0":
        send_request(path + resource)
finally:
    server.stop_serving()
"""


def resolve_distributions(requirement_lines, extras=("",)):
    """The names of the required distributions, and of their transitive dependencies."""
    names = set()
    for requirement in map(Requirement, requirement_lines):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            dependencies = distribution(requirement.name).requires or ()
            names |= {canonicalize_name(requirement.name)}
            names |= resolve_distributions(dependencies, ("", *requirement.extras))
    return names


def list_top_level_names(distribution_name):
    return {path.parts[0] for path in distribution(distribution_name).files} - {"..", "__pycache__"}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site-packages")
    for distribution_name in resolve_distributions(REQUIREMENTS):
        for name in list_top_level_names(distribution_name):
            (directory / name).symlink_to(distribution(distribution_name).locate_file(name))
    (directory / "densecount").symlink_to(ROOT / "densecount")
    return directory


@pytest.fixture
def run_python(site_directory, tmp_path, monkeypatch):
    """Runs code without the environment's own packages, in a saved workspace, with `nvidia-smi` on the path."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "workspace"))
    shutil.copy(ROOT / "sample_data" / "image.jpg", "image.jpg")
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("DENSECOUNT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def run_code(code, *arguments):
        environment = os.environ | {"PYTHONPATH": str(site_directory)}
        command = [sys.executable, "-S", "-c", code, *arguments]
        process = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    return run_code


def test_requirements_are_a_small_subset_of_the_project_dependencies():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    assert set(REQUIREMENTS) < set(dependencies)
    names = resolve_distributions(REQUIREMENTS)
    assert "torch" not in names
    byte_count = sum(path.size or 0 for name in names for path in distribution(name).files)
    assert byte_count < 0.85 * MAX_INSTALL_BYTES  # bytecode, pip and densecount take the remainder


def test_commands_need_every_requirement_and_nothing_else(run_python):
    shutil.copy(ROOT / "tests" / "core" / "turned.heic", "image.heic")
    tifffile.imwrite("image.tif", np.zeros((90, 90), np.uint16), compression="lzw")
    write_archive(Path("rebardsc.zip"), build_rebardsc_archives()["RebarDSC.zip"])
    commands = [
        "count image.jpg image.heic image.tif --model starter --annotate marked --csv counts.csv --save-labels drafts",
        "count labelled --json --thorough --main-cluster --region 0,0,90,90",
        "export",
        "eval --report report.html",
        "eval --reference",
        "suggest -n 1",
        "convert --to yolo --out converted",
        "-C other import labelled",
        "-C other info --preview previews",
        "-C other split --ratio 0.5",
        "-C rebar download rebardsc --archive rebardsc.zip",
        "runs",
        "recipes",
        "train-ssl --help",
    ]
    results, modules = run_python(REVIEW_DRIVER + DRIVER, *commands)
    assert [exit_code for exit_code, _ in results] == [0] * len(commands), results
    assert [line for line in REQUIREMENTS if list_top_level_names(Requirement(line).name).isdisjoint(modules)] == []


def test_500_images_on_a_gpu_machine_are_counted_without_torch(run_python):
    save_model(Path("model"))
    path = write_image(Path("many/image.png"))
    for index in range(500):
        path.with_stem(str(index)).hardlink_to(path)
    [(exit_code, stderr)], _ = run_python(DRIVER, "count many --model model")
    assert exit_code == 0, stderr


def test_python_api_counts_and_explains_a_gpu_request(run_python):
    code = """
import densecount, densecount.errors, json
try:
    densecount.load(device="cuda")
except densecount.errors.UsageError as error:
    print(json.dumps([len(densecount.load("starter").count("image.jpg")), str(error)]))
"""
    object_count, message = run_python(code)
    labels = json.loads((ROOT / "sample_data" / "annotations.json").read_bytes())
    [image_id] = [image["id"] for image in labels["images"] if image["file_name"] == "image.jpg"]
    assert object_count == pytest.approx(sum(row["image_id"] == image_id for row in labels["annotations"]), abs=2)
    assert "`pip install .`" in message


def test_commands_that_need_the_full_install_print_one_line_and_change_nothing(run_python):
    def read_workspace():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    commands = [
        "pretrain --out models/new",
        "train-ssl --steps 2",
        "compare methods-small",
        "train-starter models/starter",
        "train-example-head head.safetensors",
        "count image.jpg --example 10,10,40,40",
        "eval --cross-validate",
        "count image.jpg --device cuda --annotate marked --csv counts.csv",
        "-C empty split --ratio 0.1",  # rendering the sample needs OpenCV
        "-C empty train-ssl",
    ]
    expected = read_workspace()
    results, _ = run_python(DRIVER, *commands)
    summaries = [(exit_code, stderr.count("\n"), "`pip install .`" in stderr) for exit_code, stderr in results]
    assert summaries == [(2, 1, True)] * len(commands), results
    assert read_workspace() == expected


@pytest.mark.parametrize("module_name", ["densecount.missing", "json.missing"])
def test_other_import_errors_propagate(module_name):
    with pytest.raises(ModuleNotFoundError), explain_missing_dependency():
        __import__(module_name)
