import os
import pickle
import resource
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
