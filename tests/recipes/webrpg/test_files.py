import errno
import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import h5py
import pytest

import feedmill as fm
from feedmill.recipes.webrpg import embed_pages
from feedmill.recipes.webrpg.output import OutputFile
from feedmill.storage import LOCAL
from tests.damage import failing, flip


def pages_run(batches):
    count = sum(pages for pages, _ in batches)
    batches.clear()
    return count


def test_files_are_numbered_in_natural_order_and_ranges_share_a_folder(folders):
    names = ["p_1.hdf5", "p_2.h5", "p_10", "p_11.HDF5"]
    files = [folders.add(folders.pages(3, seed), name) for seed, name in enumerate(names)]
    for stray in ("notes.txt", "._p_1.hdf5"):
        (folders.input / stray).write_text("no pages")
    assert folders.run(start=1, end=2) == [str(folders.result(1))]
    assert list(folders.output.iterdir()) == [folders.result(1)]

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda span: folders.run(start=span[0], end=span[1]), [(0, 2), (2, -1)]))
    assert sorted(folders.output.iterdir()) == [folders.result(i) for i in range(4)]
    for number, pages in enumerate(files):
        folders.check(pages, number)


def test_a_rerun_makes_only_what_is_missing_damaged_or_stale(folders, batches):
    for number in range(4):
        folders.add(folders.pages(2**number), f"{number}.hdf5")
    folders.run()
    assert pages_run(batches) == 15
    folders.run(batch_size=1)
    assert pages_run(batches) == 0

    folders.result(0).unlink()
    os.truncate(folders.result(1), 5000)
    changed = folders.add(folders.pages(4, seed=1), "2.hdf5")
    folders.run()
    assert pages_run(batches) == 7
    folders.check(changed, 2)

    batches.clear()
    os.utime(folders.model / "model.safetensors", (1, 1))
    folders.run()
    assert pages_run(batches) == 15


KILLED = """
import os, signal, sys, transformers
from feedmill.recipes.webrpg import embed_pages
pages, forward = [], transformers.MarkupLMModel.forward

def killing(self, **inputs):
    pages.append(len(inputs["input_ids"]))
    if sum(pages) > 170:
        os.kill(os.getpid(), signal.SIGKILL)
    return forward(self, **inputs)

transformers.MarkupLMModel.forward = killing
embed_pages(*sys.argv[1:], workers=1)
"""


@pytest.mark.slow
def test_a_killed_run_shows_no_file_and_resumes_inside_it(folders, batches, forked):
    pages = folders.add(folders.pages(200))
    assert forked(KILLED, folders.input, folders.output, folders.model)[0] == {-signal.SIGKILL}
    assert not list(folders.output.rglob("*.hdf5"))
    folders.run()
    assert pages_run(batches) == 200 - 128
    assert list(folders.output.iterdir()) == [folders.result()]
    folders.check(pages)


def fail_to_publish(folders, monkeypatch):
    move = type(LOCAL).move

    def full(self, old, new):
        if new.endswith(".hdf5"):
            raise OSError(errno.ENOSPC, "")
        move(self, old, new)

    with monkeypatch.context() as patch:
        patch.setattr(type(LOCAL), "move", full)
        with pytest.raises(fm.FeedmillError, match="cannot be written: No space left"):
            folders.run()


def test_a_full_disk_keeps_the_old_file_and_the_pages_done(folders, batches, monkeypatch):
    old = folders.add(folders.pages(3))
    folders.run()
    new = folders.add(folders.pages(70, seed=1))
    fail_to_publish(folders, monkeypatch)
    folders.check(old)
    batches.clear()
    folders.run()
    assert pages_run(batches) == 0
    folders.check(new)


def test_a_disk_that_fills_under_hdf5_leaves_no_file_open_in_it(folders, monkeypatch):
    pages, pwrite = folders.add(folders.pages(20)), os.pwrite

    def filling(file, data, offset):
        if offset > 20_000:
            raise OSError(errno.ENOSPC, "")
        return pwrite(file, data, offset)

    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", filling)
        with pytest.raises(fm.FeedmillError, match="cannot be written: No space left"):
            folders.run()
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) <= before
    folders.run()
    folders.check(pages)


def test_files_that_this_process_has_open_are_read_and_not_made_again(folders, batches):
    folders.add(folders.pages(2))
    folders.run()
    batches.clear()
    with h5py.File(folders.input / "pages.hdf5"), h5py.File(folders.result()):
        folders.run()
    assert pages_run(batches) == 0


def test_pages_saved_for_another_input_are_not_used(folders, monkeypatch):
    folders.add(folders.pages(70))
    fail_to_publish(folders, monkeypatch)
    new = folders.add(folders.pages(70, seed=1))
    folders.run()
    assert list(folders.output.iterdir()) == [folders.result()]
    folders.check(new)


@pytest.mark.parametrize("is_cut", [True, False])
def test_damaged_saved_pages_are_made_again(folders, batches, monkeypatch, is_cut):
    pages = folders.add(folders.pages(70))
    fail_to_publish(folders, monkeypatch)
    [part] = folders.output.glob("*/*-64-70-*.spill")
    (os.truncate if is_cut else flip)(part, part.stat().st_size // 2)
    batches.clear()
    folders.run()
    assert pages_run(batches) == 6
    assert list(folders.output.iterdir()) == [folders.result()]
    folders.check(pages)


def test_pages_that_are_damaged_during_the_run_are_never_published(folders, monkeypatch):
    pages, publish = folders.add(folders.pages(20)), OutputFile.publish

    def damaging(*arguments):
        [part] = folders.output.glob("*/*.spill")
        flip(part, part.stat().st_size // 2)
        publish(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(OutputFile, "publish", damaging)
        with pytest.raises(fm.FeedmillError, match="is damaged"):
            folders.run()
    folders.run()
    folders.check(pages)


def test_parts_that_have_no_receipt_are_cleared(folders, monkeypatch):
    folders.add(folders.pages(20))
    fail_to_publish(folders, monkeypatch)
    kept = set(folders.output.glob("*/*"))
    [receipt] = folders.output.glob("*/*.json")
    # The first is named as earlier releases named their parts.
    for name in (receipt.stem, f"{receipt.stem}0-0badf00d.spill"):
        receipt.with_name(name).write_bytes(b"pages")
    fail_to_publish(folders, monkeypatch)
    assert set(folders.output.glob("*/*")) == kept


def test_what_a_kill_leaves_after_publishing_is_cleared(folders):
    folders.add(folders.pages(1))
    folders.run()
    (folders.output / "_t2w_websrc_features_2_0.lock").touch()
    (folders.output / "_t2w_websrc_features_2_0.parts").mkdir()
    folders.run()
    assert list(folders.output.iterdir()) == [folders.result()]


def test_two_runs_cannot_write_one_file(folders):
    folders.add(folders.pages(1))
    folders.output.mkdir()
    with (
        LOCAL.lock(str(folders.output / "_t2w_websrc_features_2_0.lock")),
        pytest.raises(fm.FeedmillError, match="another run is writing"),
    ):
        folders.run()


def test_a_damaged_input_is_named(folders):
    folders.add(folders.pages(3))
    path = folders.input / "pages.hdf5"
    with h5py.File(path, "r+") as file:
        file["input_ids"].id.write_direct_chunk((0, 0), b"not deflate")
    with pytest.raises(fm.FeedmillError, match='pages.hdf5, page 1 .*"input_ids" is damaged'):
        folders.run()
    os.truncate(path, 100)
    with pytest.raises(fm.FeedmillError, match="pages.hdf5 cannot be read as HDF5"):
        folders.run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 1}, "start is 1, but the files of .* are 0 to 0"),
        ({"start": -1}, "start must be a whole number"),
        ({"end": -2}, "end must be a whole number"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"dtype": "int8"}, "dtype cannot be"),
        ({"input_dir": "absent"}, "no pages can be read from absent: No such file"),
        ({"input_dir": "model"}, "it holds no HDF5 file"),
        ({"output_dir": "input/."}, "both the input and the output"),
        ({"output_dir": "input/pages.hdf5"}, "cannot be written"),
        ({"model": "./markuplm-large"}, "there is no folder ./markuplm-large"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(folders, tmp_path, monkeypatch, options, message):
    folders.add(folders.pages(1))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fm.FeedmillError, match=message):
        embed_pages(**{"input_dir": "input", "output_dir": "output", "model": "model", **options})


def test_the_command_takes_the_originals_flags_and_defaults(
    folders, feedmill, tmp_path, monkeypatch, capsys
):
    files = [folders.add(folders.pages(3, seed), f"{seed}.hdf5") for seed in range(3)]
    folders.model = folders.model.rename(tmp_path / "markuplm-large")
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    status, out, err = feedmill(
        *("webrpg", "--input_dir", "input", "--output_dir", "output", "--device", "cpu"),
        *("--markuplm_model_name_or_path", "markuplm-large", "--dataloader_batch_size", 2),
        *("--random_seed", 7, "--start", 1, "--end", 2),
    )
    assert (status, err) == (0, "")
    assert out.startswith("1 file ready in output")
    status, out, _ = feedmill("webrpg")
    assert out.startswith("3 files ready in ./output")
    assert out.endswith("3 pages already done\n")
    for number, pages in enumerate(files):
        folders.check(pages, number)


def test_pages_are_read_and_written_where_there_is_no_flock(folders, monkeypatch):
    def open_file(name, mode="r", **options):
        # As libhdf5 does, which forgives only ENOSYS.
        if isinstance(name, str) and options.get("locking") is not False:
            failing(errno.ENOLCK)()
        return real(name, mode, **options)

    pages, real = folders.add(folders.pages(2)), h5py.File
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", failing(errno.ENOLCK))
        patch.setattr(h5py, "File", open_file)
        folders.run()
    assert list(folders.output.iterdir()) == [folders.result()]
    folders.check(pages)


def test_a_mounted_bucket_is_refused_before_any_page_is_run(folders, batches, monkeypatch):
    folders.add(folders.pages(2))
    monkeypatch.setattr(os, "replace", failing(errno.ENOSYS))
    with pytest.raises(fm.FeedmillError, match="cannot rename files.*\n.*upload.*s3://"):
        folders.run()
    assert pages_run(batches) == 0
