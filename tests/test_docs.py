import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from densecount.cli.app import app
from densecount.inference.card import ModelCard
from densecount.recipes import selection
from densecount.workspace.settings import Workspace

ROOT = Path(__file__).parents[1]


def test_the_readmes_commands_run_verbatim_without_a_download(run, monkeypatch):
    monkeypatch.setattr(selection, "SAMPLE_OVERRIDES", ("pretrain.max_steps=50", "ssl.max_steps=30"))  # for speed
    line = next(line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "&& densecount " in line)
    commands = [shlex.split(step)[1:] for step in line.split(" && ") if step.startswith("densecount ")]
    assert [command[0] for command in commands] == ["split", "train-ssl", "eval", "count"]
    shutil.copytree(ROOT / "sample_data", "sample_data")
    for command in commands:
        code, _, err = run(*command)
        assert (code, "sample" in err or command[0] == "count") == (0, True), err
    assert ModelCard.read_file(Workspace(Path()).get_current_model()).training.initial_weights == "starter"
    assert json.loads(run("eval", "--json")[1])["AP"] > 55


def test_version_is_the_newest_release_in_the_changelog(run):
    expected = re.search(r"^## (\d\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1]
    assert run("--version") == (0, f"densecount {expected}\n", "")


@pytest.mark.parametrize(("name", "command"), typer.main.get_command(app).commands.items())
def test_the_reference_has_every_option_and_no_other(name, command):
    page = (ROOT / "docs" / "commands.md").read_text("utf-8").replace("\n    ", " ")
    usage = " ".join(re.findall(rf"^densecount {name}( .*)", page, re.MULTILINE))
    options = {option.opts[0] for option in command.params if option.opts[0].startswith("-")}
    assert set(re.findall(r"(?<=[ \[])--?[a-z][a-z-]*", usage)) == options


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_link_targets_exist(page):
    for name, heading in re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", page.read_text("utf-8")):
        assert (page.parent / name).exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", (page.parent / name).read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]
