"""Work goes on when threads are short, and a program may end at any point of it."""

import io
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading

import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import feedmill as fm
from feedmill.runtime import progress
from feedmill.storage import sink

ROWS = pa.table({"id": range(20_000)})


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    fm.read(ROWS).write(path := tmp_path_factory.mktemp("threads") / "rows", shards=8)
    return path


def running(*names):
    return sum(thread.name in names for thread in threading.enumerate())


@pytest.fixture
def refuse(monkeypatch):
    """Takes a function of a start's number, which says whether that thread fails to start."""

    def patch(fails):
        def start(thread):
            if fails(next(numbers)):
                raise RuntimeError("can't start new thread")
            real(thread)

        numbers = itertools.count()
        monkeypatch.setattr(threading.Thread, "start", start)

    real = threading.Thread.start
    return patch


@pytest.mark.parametrize("on_store", [False, True])
@pytest.mark.parametrize("others", ["none", "half"])
def test_a_write_needs_one_worker_and_no_more(
    shards, tmp_path, refuse, monkeypatch, on_store, others
):
    monkeypatch.setattr(sink, "_BLOCK_BYTES", 4096)
    filesystem, source = MemoryFileSystem() if on_store else None, fm.read(shards)
    # The lock takes a thread too.
    refuse(
        lambda number: running("feedmill", "feedmill-lock") > 1 and (others == "none" or number % 2)
    )
    source.shuffle().write(tmp_path, shards=5, workers=8, filesystem=filesystem)
    assert fm.read(tmp_path, filesystem=filesystem).to_arrow().sort_by("id").equals(ROWS)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_is_the_same_on_one_thread(shards, refuse, shuffle):
    def epoch():
        loader.set_epoch(0)
        return [batch["id"].tolist() for batch in loader]

    loader = fm.Loader(shards, 100, shuffle=shuffle, framework="numpy", workers=8)
    expected = epoch()
    refuse(lambda _: running("feedmill"))
    assert epoch() == expected


@pytest.mark.parametrize("on_store", [False, True])
def test_with_no_thread_at_all_the_error_says_so(tmp_path, refuse, on_store):
    filesystem = MemoryFileSystem() if on_store else None
    refuse(lambda _: True)
    with pytest.raises(fm.FeedmillError, match="no thread can be started.\n.*ulimit -u"):
        fm.read(ROWS).map(lambda batch: batch).write(tmp_path, filesystem=filesystem)
    refuse(lambda _: False)
    assert fm.read(ROWS).write(tmp_path, filesystem=filesystem).rows == len(ROWS)


def test_a_progress_bar_needs_no_thread(refuse, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    refuse(lambda _: True)
    with progress.shown(), progress.bar("writing", 10) as advance:
        advance(10)
    assert "10 rows" in terminal.getvalue()


_START = """
import atexit, os, signal, sys, threading, time
import feedmill as fm

def forever(batches):
    while True:
        yield from batches

def in_background(batches):
    def drain():
        for _ in batches:
            under_way.set()

    under_way = threading.Event()
    threading.Thread(target=drain, daemon=True).start()
    under_way.wait()

def loader(**options):
    return fm.Loader(sys.argv[1], 10, shuffle=True, framework="numpy", **options)
"""


@pytest.fixture
def run(shards, tmp_path):
    def program(code, status=0):
        done = subprocess.run(
            [sys.executable, "-c", _START + textwrap.dedent(code), shards, tmp_path],
            capture_output=True,
            text=True,
            timeout=120,
            env={**os.environ, "TMPDIR": str(tmp_path)},
        )
        assert done.returncode == status, done.stderr
        return done.stdout, done.stderr

    return program


def test_daemon_threads_may_be_anywhere_at_the_exit(run, tmp_path):
    code = """
        shuffled = fm.read(sys.argv[1]).shuffle()
        in_background(forever(loader()))
        in_background(batch for _ in iter(int, 1) for batch in shuffled.batches())
        in_background(fm.read(sys.argv[1]).to_arrow() for _ in iter(int, 1))
        sys.exit(7)
    """
    assert run(code, 7) == ("", "")
    assert not list(tmp_path.iterdir())


def test_a_daemon_thread_in_a_kernel_does_not_abort_the_exit(run):
    code = """
        from feedmill.runtime import randomness

        in_background(iter(lambda: len(randomness.permutation(10_000, 1)), None))
    """
    assert run(code) == ("", "")


def test_the_exit_drops_the_batches_that_were_queued(run):
    code = """
        def transform(batch):
            if next(numbers):
                ended.wait()
                time.sleep(0.3)
                os.write(1, b"x")
            return batch

        numbers, ended = iter(range(100)), threading.Event()
        atexit.register(ended.set)
        batches = forever(loader(transform=transform, workers=1))
        next(batches)
    """
    assert run(code) in [("", ""), ("x", "")]


def test_a_function_that_never_returns_does_not_hold_the_exit_up(run):
    code = """
        from feedmill.runtime import threads

        threads._EXIT_SECONDS = 0.1
        stuck = threading.Event()
        batches = loader(transform=lambda _: (stuck.set(), time.sleep(1000)))
        threading.Thread(target=list, args=[batches], daemon=True).start()
        stuck.wait()
        raise ValueError("mine")
    """
    assert run(code, 1)[1].splitlines()[2:] == ["ValueError: mine"]


def test_ctrl_c_in_mid_epoch_is_only_a_keyboard_interrupt(run):
    code = """
        def interrupt(batch):
            if next(numbers) == 50:
                os.kill(os.getpid(), signal.SIGINT)
            return batch

        numbers = iter(range(10**9))
        batches = forever(loader(transform=interrupt))
        for _ in batches:
            pass
    """
    _, noise = run(code, -signal.SIGINT)
    assert (noise.count("Traceback"), noise.splitlines()[-1]) == (1, "KeyboardInterrupt")


def test_threads_and_exit_handlers_may_work_after_the_main_thread_has_ended(run):
    code = """
        def late():
            threading.main_thread().join()
            print(fm.read(sys.argv[1]).shuffle().write(sys.argv[2] + "/late").rows)

        def last():
            go.set()
            background.join()

        # Registered before the library's own, and so run after it.
        atexit.register(last)
        batches, go = iter(loader()), threading.Event()
        next(batches)
        background = threading.Thread(target=lambda: go.wait() and print(len(list(batches))))
        background.daemon = True
        background.start()
        threading.Thread(target=late).start()
    """
    if sys.version_info[:2] == (3, 12):
        pytest.skip("Python 3.12 starts no thread once it has begun to exit")
    assert run(code) == ("20000\n1999\n", "")


def test_the_collector_may_close_an_iterator_on_a_thread_that_is_starting(run):
    """Its starter waits for it, and holds the lock of the very pool that is closed."""
    code = """
        import gc
        from feedmill.runtime import parallel

        def spawn(number):
            if number:
                dropped.wait()
                parallel.later(lambda: None)
                finished.set()

        def collect(thread, real=threading.Thread._set_ident):
            real(thread)
            gc.collect()

        gc.disable()
        dropped, finished = threading.Event(), threading.Event()
        cycle = [parallel.ordered(spawn, range(2), workers=4)]
        next(cycle[0])
        while threading.active_count() > 2:
            time.sleep(0.01)
        cycle.append(cycle)
        del cycle
        threading.Thread._set_ident = collect
        dropped.set()
        print(finished.wait(20))
    """
    assert run(code) == ("True\n", "")


@pytest.mark.parametrize("starter", ["_add_thread", "_heartbeat"])
def test_ctrl_c_while_a_thread_starts_arrives_and_leaves_no_thread(run, starter):
    run(f"""
        import traceback

        def interrupt(frame, event, _):
            if event == "c_return" and frame.f_code.co_name == "_release_save":
                names = [each.f_code.co_name for each, _ in traceback.walk_stack(frame)]
                if names[3:6] == ["start", "start", "{starter}"]:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)

        # So that no thread has started before its starter waits for it.
        sys.setswitchinterval(1)
        sys.setprofile(interrupt)
        try:
            fm.read(sys.argv[1]).write(sys.argv[2] + "/out")
        except KeyboardInterrupt:
            pass
        else:
            sys.exit("Ctrl-C was lost")
        for thread in threading.enumerate()[1:]:
            while not thread.ident:
                time.sleep(0.01)
            thread.join(30)
            assert not thread.is_alive()
    """)


def test_a_fork_that_goes_on_with_its_parents_pass_is_told_to_start_its_own(run):
    run("""
        def held_back(batch):
            if os.getpid() == parent and batch["id"][0] == 10:
                has_begun.set()
                has_forked.wait()
            return batch

        parent, has_begun, has_forked = os.getpid(), threading.Event(), threading.Event()
        rows = fm.Loader(sys.argv[1], 10, framework="numpy", transform=held_back, workers=8)
        next(batches := iter(rows))
        has_begun.wait()
        time.sleep(0.1)
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                list(batches)
            except fm.FeedmillError as error:
                os._exit("Start a new one" not in str(error) or len(list(rows)) != 2000)
            os._exit(1)
        has_forked.set()
        assert os.waitpid(child, 0)[1] == 0
        assert len(list(batches)) == 1999
    """)
