import os
import pickle
import resource
import subprocess
import sys
import tempfile

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.storage import temporary

ROWS = pa.table({"id": range(50_000)})


@pytest.fixture(autouse=True)
def tmpdir_is_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_folder_goes_with_its_maker_and_with_no_copy(tmp_path):
    folder = temporary.TemporaryFolder()
    assert pickle.loads(pickle.dumps(folder)).path == folder.path
    if not (child := os.fork()):
        del folder
        os._exit(0)
    os.waitpid(child, 0)
    assert os.path.isdir(folder.path)
    del folder
    assert not list(tmp_path.iterdir())


def test_an_unnamed_file_leaves_nothing_for_a_kill_to_strand(tmp_path):
    with temporary.unnamed_file() as file:
        assert os.write(file.fileno(), b"rows") == 4
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "use",
    [
        lambda: fm.read(ROWS).shuffle().count(),
        lambda: fm.read(ROWS.to_reader()).count(),
        lambda: fm.read(ROWS).to_torch(),
    ],
    ids=["spill", "stream", "to_torch"],
)
def test_a_full_disk_names_tmpdir_and_is_emptied_again(tmp_path, use):
    pytest.importorskip("torch")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        with pytest.raises(fm.FeedmillError, match=f"saved in {tmp_path}: .*\nSet TMPDIR") as kept:
            use()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert kept.traceback
    assert not list(tmp_path.glob("feedmill-*"))


def test_folders_kept_until_exit_go_then_or_after_a_kill_and_never_while_in_use(tmp_path):
    program = (
        "from feedmill.storage.temporary import TemporaryFolder\n"
        "print(TemporaryFolder(until_exit=True).path, flush=True)\n"
        "input()"
    )

    def started():
        process = subprocess.Popen(
            [sys.executable, "-c", program],
            env=os.environ | {"TMPDIR": str(tmp_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return process, process.stdout.readline().strip()

    (alive, in_use), (killed, stranded) = started(), started()
    killed.kill()
    killed.communicate()
    assert os.path.isdir(stranded)
    started()[0].communicate("\n")
    assert (os.path.isdir(in_use), os.path.isdir(stranded)) == (True, False)
    alive.communicate("\n")
    assert not list(tmp_path.iterdir())
