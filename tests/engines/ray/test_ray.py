"""Runs the tests in the on_*.py files, all in one process that is kept off the network."""

import ast
import os
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pytest

import feedmill as fm
from tests.engines.ray import offline

INNER = sorted(Path(__file__).parent.glob("on_*.py"))
NAMES = [
    node.name
    for path in INNER
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    flags = [f"--junitxml={folder}/report.xml", f"--basetemp={folder}/files", "--tb=short"]
    # Fifty processes start, and a third of their imports' time would go to the collector.
    (folder / "sitecustomize.py").write_text("import gc; gc.set_threshold(50_000)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        # Else the workers starve while other tests run.
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("RAY_enable_metrics_collection", "0")
        done = offline.run(["-m", "pytest", *INNER, *flags], capture_output=True, timeout=1200)
    assert (folder / "report.xml").exists(), done.stdout + done.stderr
    return {
        case.get("name"): case for case in ElementTree.parse(folder / "report.xml").iter("testcase")
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_on_ray(outcomes, name):
    if (skipped := outcomes[name].find("skipped")) is not None:
        pytest.skip(skipped.get("message"))
    assert not "\n".join(each.text for each in outcomes[name] if each.tag in ("failure", "error"))


def test_a_stream_is_refused_before_anything_is_started(tmp_path):
    with pytest.raises(fm.FeedmillError, match="only in this process"):
        fm.read(pa.table({"a": [1]}).to_reader()).write(tmp_path / "out", engine="ray")
    assert not (tmp_path / "out").exists()
