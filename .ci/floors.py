"""For tests against the oldest versions that pyproject.toml allows.

As a program, it prints those of the core and of the extras that it is given, as pip's constraints.
As a pytest plugin, it skips the tests that need a framework which is too large to install twice.
"""

import re
import sys
import tomllib
from pathlib import Path

_ABSENT = re.compile(
    r"No module named \\?'(accelerate|datasets|deltalake|jax|keras|lightning|megatron|moto"
    r"|playwright|pyiceberg|scipy|sentence_transformers|skimage|tensorflow|torch|torchdata|transformers"
    r"|trl|webdataset)\b"
)


def pinned(requirement):
    if not (found := re.fullmatch(r"([\w-]+)>=([\d.]+)(?:,<[\d.]+)?(;.*)?", requirement)):
        sys.exit(f"pyproject.toml: {requirement!r} needs a floor, in the form name>=version.")
    return "{}=={}{}".format(*found.groups(""))


def _skip_if_absent(report):
    if report.failed and (found := _ABSENT.search(str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {found[1]}")
    return report


if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [each for name in sys.argv[1:] for each in project["optional-dependencies"][name]]
    print(*map(pinned, project["dependencies"] + extras), sep="\n")
else:
    import pytest

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report():
        return _skip_if_absent((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport():
        return _skip_if_absent((yield))
