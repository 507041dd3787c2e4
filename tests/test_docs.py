"""Runs the examples of the README and the manual, and follows their links.

A page's `python` and `sh` blocks run in order, in one folder that has only `examples`. A block that
needs more, such as a cluster or a download, is marked `py` or `console`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from feedmill import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.slow
@each_page
@pytest.mark.filterwarnings("ignore::feedmill.FeedmillWarning")
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    text, names = page.read_text(), {"__name__": "example"}
    for block in re.finditer(r"^```(python|sh)\n(.*?)^```", text, re.M | re.S):
        if block[1] == "sh":
            subprocess.run(["bash", "-euo", "pipefail", "-c", block[2]], check=True)
        else:
            lines_above = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_above + block[2], page, "exec"), names)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("command", cli.feedmill.commands)
def test_every_commands_help_has_an_example(feedmill, command):
    status, out, _ = feedmill(command, "--help")
    assert (status, bool(re.search(rf"Examples?:\s+feedmill {command}", out))) == (0, True)
