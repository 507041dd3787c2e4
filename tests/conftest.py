import fcntl
import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from feedmill import _native, cli
from feedmill.runtime import parallel
from tests import forking

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
# Idle OpenMP threads must not spin on a core that another test needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Nor must numpy's BLAS threads, which spin at the start of every interpreter.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell starts a background job with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each full collection walks the million objects of torch, transformers and TensorFlow.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_xdist_auto_num_workers():
    """One more than the cores, since some tests mostly wait for Ray or a store."""
    return parallel.cores() + 1


def _group(item):
    """Tests that share a costly import, or else a file, run in one process."""
    costly = (name for name in ("forked", "tf") if name in item.fixturenames)
    return next(costly, item.nodeid.partition("::")[0])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Slow groups go first, so that all the processes end together.
    slow = {_group(item) for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: _group(item) not in slow)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _unsynced():
    """Only a power cut could show a sync's effect. The tests' subprocesses still make real ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        patch.delattr(fcntl, "F_FULLFSYNC", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Scans of tars are kept, and not in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDMILL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs other tools' sample files in ../shared/data, which are not committed")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def cuda(monkeypatch):
    """A stand-in for two GPUs."""
    from feedmill.loader import device
    from tests.gpus import FakeCuda

    device._side_stream.cache_clear()
    yield FakeCuda(monkeypatch)
    device._side_stream.cache_clear()


@pytest.fixture(scope="session")
def forked():
    with forking.server() as run:
        yield run


@pytest.fixture
def ram_path():
    """As tmp_path, for a test that would wait for a disk to make and delete many tiny files."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        yield Path(folder).resolve()


@pytest.fixture(params=["portable", "crc", "avx2", "avx512"])
def instructions(request):
    """Runs a test on each path of the kernels, as far as this CPU goes."""
    _native.limit_instructions(request.param_index)
    yield
    _native.limit_instructions(3)


@pytest.fixture
def feedmill(capsys):
    """Runs a command in this process, and gives its exit status, stdout and stderr."""

    def run(*arguments):
        status = cli.run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
