"""The kernel's files are laid out in a folder, as each kind of container shows them."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest

from feedmill.runtime import parallel, quotas
from feedmill.storage.read_back import fits_cache

V1_GROUPS = "5:cpuset:/other\n4:cpu,cpuacct:{group}\n1:name=systemd:/other\n0::/other\n"
V1_MOUNTS = (
    "30 25 0:26 / {mount}/set rw shared:4 - cgroup cgroup rw,cpuset\n"
    "31 25 0:27 {root} {mount} ro,nosuid master:5 - cgroup cgroup rw,cpu,cpuacct\n"
    "32 25 0:28 / {mount}/unified rw - cgroup2 cgroup2 rw\n"
)
V2_MOUNTS = (
    "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "31 25 0:27 {root} {mount} rw,nosuid - cgroup2 cgroup rw,nsdelegate\n"
)


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Sees 96 cores. Takes each folder's "quota period", and gives the cores that are counted."""

    def enter(version, limits, group="/", root="/"):
        mount = tmp_path / "c group"
        groups, mounts = (V1_GROUPS, V1_MOUNTS) if version == 1 else ("0::{group}\n", V2_MOUNTS)
        (tmp_path / "cgroup").write_bytes(os.fsencode(groups.format(group=group)))
        spelled = str(mount).replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(mounts.format(root=root, mount=spelled))
        for name, limit in limits.items():
            (folder := mount / name).mkdir(parents=True, exist_ok=True)
            if version == 2:
                (folder / "cpu.max").write_text(f"{limit}\n")
            else:
                quota, _, period = limit.replace("max", "-1").partition(" ")
                (folder / "cpu.cfs_quota_us").write_text(f"{quota}\n")
                (folder / "cpu.cfs_period_us").write_text(f"{period}\n")
        return parallel.cores()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    monkeypatch.setattr(quotas, "_PROCESS", tmp_path)
    monkeypatch.setattr(quotas, "in_cores", quotas.in_cores.__wrapped__)
    return enter


@pytest.mark.parametrize(
    ("groups", "mount", "name", "unlimited"),
    [
        ("4:memory:/pod/job\n", "cgroup cgroup rw,memory", "memory.limit_in_bytes", 2**63 - 4096),
        ("0::/pod/job\n", "cgroup2 cgroup rw", "memory.max", "max"),
    ],
)
def test_a_spill_waits_in_the_page_cache_only_within_the_memory_limit(
    tmp_path, monkeypatch, groups, mount, name, unlimited
):
    monkeypatch.setattr(quotas, "_PROCESS", tmp_path)
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(f"31 25 0:27 / {tmp_path} rw - {mount}\n")
    (tmp_path / "pod/job").mkdir(parents=True)
    (tmp_path / "pod/job" / name).write_text(f"{unlimited}\n")
    assert [fits_cache(64 << 20), fits_cache(1 << 50)] == [True, False]
    (tmp_path / "pod" / name).write_text(f"{256 << 20}\n")
    assert [fits_cache(32 << 20), fits_cache(64 << 20)] == [True, False]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("limit", "cores"),
    [
        ("200000 100000", 2),
        ("200000 50000", 4),
        ("250000 100000", 3),
        ("1000 100000", 1),
        ("20000000 100000", 96),
        ("max 100000", 96),
    ],
)
def test_a_quota_is_rounded_up_and_adds_no_core(container, version, limit, cores):
    assert container(version, {"": limit}) == cores
    assert parallel.workers() == cores


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "limit", ["", "0 100000", "200000 0", "200000", "nan 1", "9" * 5000 + " 1"]
)
def test_an_odd_file_is_passed_over(container, version, limit):
    assert container(version, {"": "500000 100000", "job": limit}, "/job") == 5


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("group", "root", "cores"),
    [
        pytest.param("/pod/one", "/", 2, id="its own is the lowest"),
        pytest.param("/pod/two", "/", 4, id="its parent's is"),
        pytest.param("/pod/two/no/files", "/", 4, id="the controller ends higher up"),
        pytest.param("/pod/a:b \udcff", "/", 4, id="an odd name"),
        pytest.param("/docker/abc", "/docker/abc", 8, id="only its own is mounted"),
        pytest.param("/docker/abc/pod", "/docker/abc", 4, id="and it is below that"),
        pytest.param("/", "/../..", 2, id="mounted before its namespace was made"),
        pytest.param("/one", "/..", 2, id="and it is below the namespace's top"),
        pytest.param("/", "/docker/abc", 8, id="spelled from another place"),
        pytest.param("/../pod", "/", 96, id="outside its namespace"),
    ],
)
def test_the_lowest_quota_above_the_process_counts(
    container, tmp_path, version, group, root, cores
):
    for name, process in [("one", os.getpid()), ("two", f"1{os.getpid()}")]:
        (folder := tmp_path / "c group/pod" / name).mkdir(parents=True)
        (folder / "cgroup.procs").write_text(f"1\n{process}\n")
    quotas = {"": 8, "pod": 4, "pod/one": 2, "pod/two": 6, "other": 1, "set": 1}
    limits = {name: f"{quota}00000 100000" for name, quota in quotas.items()}
    assert container(version, limits, group, root) == cores


@pytest.mark.parametrize("name", ["cgroup", "mountinfo", "c group/cpu.max"])
def test_with_a_file_that_cannot_be_read_every_core_counts(container, tmp_path, name):
    assert container(2, {"": "200000 100000"}) == 2
    (tmp_path / name).unlink()
    assert parallel.cores() == 96
    (tmp_path / name).mkdir()
    assert parallel.cores() == 96


IN_CONTAINER = """
import os, pathlib, sys
from feedmill.runtime import quotas
os.sched_getaffinity = lambda _: range(96)
quotas._PROCESS = pathlib.Path(sys.argv.pop())
"""


def run_in(folder, code, **variables):
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", IN_CONTAINER + code, folder]
    return subprocess.check_output(command, cwd=folder, env=inherited | variables, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="counts the threads in /proc")
def test_the_library_does_without_arrows_threads_and_leaves_their_number_alone(container, tmp_path):
    container(2, {"": "200000 100000"})
    code = """
import threading, time, pyarrow as pa, pyarrow.parquet as pq, feedmill as fm
from feedmill.formats.parquet import reader

def foreign():
    while threading.active_count() > 1:
        time.sleep(0.01)
    return len(os.listdir("/proc/self/task"))

reader._LARGE_ROW_GROUP = 100
table = pa.table({f"c{i}": [{"flag": True}] * 2_000 for i in range(60)})
pq.write_table(table, "large.parquet")
pa.set_cpu_count(96)
pa.set_io_thread_count(1)
before = foreign()
fm.read("large.parquet").write("out", format="arrow", compression="zstd")
assert fm.read("out").to_arrow().equals(table)
os.unlink("out/_manifest.json")
assert fm.read("out").to_arrow().equals(table)
print([foreign() - before, pa.cpu_count()])
"""
    started, allowed = json.loads(run_in(tmp_path, code))
    # Arrow's one for I/O, and our four, which may be listed still just after their end.
    assert started <= 5
    assert allowed == 96


@pytest.mark.parametrize(
    ("limit", "variables", "threads"),
    [
        ("500000 100000", {}, 5),
        ("500000 100000", {"OMP_NUM_THREADS": "7"}, 7),
        ("max 100000", {}, None),
    ],
)
def test_the_command_line_holds_other_libraries_to_a_quota(
    container, tmp_path, limit, variables, threads
):
    container(2, {"": limit})
    code = """
import atexit
from feedmill import cli
assert not {"numpy", "pyarrow", "torch"} & sys.modules.keys()
atexit.register(lambda: print(__import__("pyarrow").cpu_count()))
sys.argv.append("--version")
cli.main()
"""
    assert int(run_in(tmp_path, code, **variables).split()[-1]) == (threads or pa.cpu_count())
