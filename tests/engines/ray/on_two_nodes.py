"""The Ray engine on a real cluster. test_ray.py runs this file; pytest does not collect it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill import _native, cli
from feedmill.engines import tasks
from feedmill.engines.engine import Scratch
from feedmill.manifest import manifest as manifests
from feedmill.steps import shuffle
from feedmill.storage import LOCAL
from feedmill.writing import inputs, write
from feedmill.writing.staging import recover
from tests import tars
from tests.engines.ray import offline
from tests.storage import servers
from tests.tables import contents, numbered, repeatable, write_parquet

ROWS = 8_000
TABLE = numbered(ROWS).append_column("tokens", pa.array([[i] * (i % 9 + 1) for i in range(ROWS)]))


@pytest.fixture(scope="module")
def cluster():
    assert os.environ.get("RAY_USAGE_STATS_ENABLED") == "0", "run this through test_ray.py"
    import ray
    from ray.cluster_utils import Cluster

    # Workers take a store's keys from their own environment, and its address from the driver.
    keys = servers.s3_environment(0)
    os.environ.update({name: value for name, value in keys.items() if "ENDPOINT" not in name})
    unwatched = {"no_monitor": True, "include_log_monitor": False}
    cluster = Cluster(True, head_node_args=offline.NODE | unwatched)
    # Before the second node, since the driver may attach to any, and a test kills that one.
    ray.init(cluster.address, log_to_driver=False)
    cluster.add_node(**offline.NODE)
    cluster.wait_for_nodes()
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def source(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 50_000)
    monkeypatch.setattr(shuffle, "_LEAST_RUN_BYTES", 100_000)
    monkeypatch.setattr(shuffle, "_SEGMENT_BYTES", 5_000)
    monkeypatch.setattr(shuffle, "_LEAST_SEGMENT_BYTES_A_COLUMN", 1)
    return write_parquet(tmp_path / "in.parquet", TABLE, 1_000)


def mapped(dataset, function):
    return dataset.map(function, schema=dataset.schema, version=1)


def logging_to(log):
    """A map that notes each batch's first id, process and node."""

    def note(batch):
        import ray

        is_worker = (
            ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE
        )
        node = ray.get_runtime_context().get_node_id() if is_worker else "driver"
        with open(log, "a") as file:
            file.write(f"{batch['id'][0]} {os.getpid()} {node}\n")
        return batch

    return note


def logged(log):
    return [line.split() for line in log.read_text().splitlines()]


def same_on_both(dataset, folder, **options):
    for engine in ("local", "ray"):
        dataset.write(folder / engine, engine=engine, **options)
    assert contents(folder / "ray") == contents(folder / "local")


def test_every_format_has_the_local_engines_bytes(source, tmp_path):
    dataset = fm.read(source).drop("tokens").hash("text")
    for name in ("tfrecord", "parquet", "csv", "jsonl", "arrow", "hdf5"):
        same_on_both(dataset, tmp_path / name, format=name, shards=3, **repeatable(name))
        same_on_both(fm.read(tmp_path / name / "ray"), tmp_path / f"{name}2", shard_size="10kB")
    (part, *_) = (tmp_path / "csv/ray").glob("part-*")
    same_on_both(fm.read(part.rename(tmp_path / "plain.csv")), tmp_path / "scanned")
    gzipped = {"format": "tfrecord", "compression": "gzip", **repeatable("tfrecord.gz")}
    same_on_both(fm.read(TABLE), tmp_path / "memory", **gzipped)


def test_a_large_dataset_is_written_and_read_as_it_is_locally(source, tmp_path, monkeypatch):
    monkeypatch.setattr(manifests, "MOST_LISTED", 3)
    same_on_both(fm.read(source), tmp_path / "large", shards=6)
    large = fm.read(tmp_path / "large" / "ray")
    same_on_both(large.filter(pc.field("id") > 5).vocab("text").shuffle(), tmp_path, shards=2)


def test_megatron_pairs_have_the_local_engines_bytes(tmp_path):
    ids = fm.read(pa.table({"input_ids": [[row] * (row % 7) for row in range(500)]}))
    same_on_both(ids, tmp_path / "pairs", format="megatron", shards=3)
    same_on_both(fm.read(tmp_path / "pairs/ray"), tmp_path / "ours", format="megatron", shards=2)
    (tmp_path / "pairs/ray/_manifest.json").unlink()
    same_on_both(fm.read(tmp_path / "pairs/ray").shuffle(), tmp_path / "theirs", format="megatron")
    assert fm.read(tmp_path / "ours/ray").to_arrow().equals(ids.to_arrow())


def test_a_folder_of_files_has_the_local_engines_bytes(cluster, tmp_path):
    for number in range(20):
        (folder := tmp_path / "files" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(bytes([number]) * number)
    same_on_both(fm.read(tmp_path / "files", format="files").shuffle(), tmp_path, shards=2)
    assert fm.read(tmp_path / "ray").classes == {"label": ["a", "b"]}


def test_tars_are_scanned_and_written_as_the_local_engine_does(cluster, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        tars.saved(
            tmp_path / f"in/{number}.tar", tars.numbered(range(50 * number, 50 * number + 50))
        )
    rows = fm.read(tmp_path / "in/{0..2}.tar", engine="ray")
    assert rows.to_arrow()["cls"].to_pylist() == list(range(150))
    same_on_both(rows.drop("__key__"), tmp_path / "out", format="webdataset", shards=3)


def test_the_workers_count_each_pieces_tokens(source, tmp_path):
    same_on_both(fm.read(source).rename({"tokens": "input_ids"}), tmp_path, shards=3)
    pieces = fm.read(tmp_path / "ray")._plan.source.pieces
    assert sum(piece.tokens for piece in pieces) == len(pc.list_flatten(TABLE["tokens"]))


def test_every_step_runs_on_the_workers_and_no_row_on_the_driver(source, tmp_path):
    (tmp_path / "blob").write_bytes(b"blob")
    log = tmp_path / "log"
    dataset = mapped(fm.read(source), logging_to(log)).filter(pc.field("id") != 17)
    dataset = dataset.split({"train": 0.9, "val": 0.1}, by="id")["train"].vocab("tokens", "text")
    dataset = dataset.shuffle(2).pack({"tokens": 64}, ranks=4)
    dataset.write(tmp_path / "ray", shards=4, engine="ray")
    assert len({node for *_, node in logged(log)} - {"driver"}) == 2
    assert not [node for *_, node in logged(log) if node == "driver"]
    dataset.write(tmp_path / "local", shards=4)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")

    log.unlink()
    paths = mapped(fm.read(numbered(50).append_column("path", [["blob"] * 50])), logging_to(log))
    blobs = paths.split({"a": 0.5, "b": 0.5})["a"].vocab("text").read_files("path", root=tmp_path)
    manifest = blobs.write(tmp_path / "files", engine="ray")
    assert "driver" not in {node for *_, node in logged(log)}
    assert blobs.write(tmp_path / "local-files").shards == manifest.shards


def test_dedup_hashes_on_the_workers_and_keeps_the_same_rows(source, tmp_path):
    log = tmp_path / "log"
    rows = mapped(fm.read(source), logging_to(log)).filter(pc.field("id") != 17)
    rows = rows.hash("text", buckets=3_000)
    for engine in ("ray", "local"):
        with pytest.warns(fm.FeedmillWarning, match="dedup dropped [0-9,]+ of 7,999 rows"):
            rows.dedup("text").write(tmp_path / engine, shards=4, engine=engine)
        assert ("driver" in {node for *_, node in logged(log)}) == (engine == "local")
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")
    expected = rows.to_pandas().drop_duplicates("text")["id"].tolist()
    assert fm.read(tmp_path / "ray").to_arrow()["id"].to_pylist() == expected

    noise = mapped(rows, lambda b: b.set_column(0, "id", pa.array(np.random.permutation(b["id"]))))
    with pytest.raises(fm.FeedmillError, match="not those that dedup compared"):
        noise.dedup("id").write(tmp_path / "noise", engine="ray")


def test_the_steps_between_a_shuffle_and_read_files_run_on_the_workers(source, tmp_path):
    (tmp_path / "blob").write_bytes(b"blob")
    log, out = tmp_path / "log", tmp_path / "out"
    paths = mapped(fm.read(numbered(50).append_column("path", [["blob"] * 50])), logging_to(log))
    blobs = paths.shuffle().drop("text").read_files("path", root=tmp_path)
    (out / "_staging/naming").mkdir(parents=True)
    (out / "_staging/naming/of-a-killed-write").touch()
    manifest = blobs.write(out, engine="ray")
    assert blobs.write(out, engine="ray").shards == manifest.shards
    assert "driver" not in {node for *_, node in logged(log)}
    assert {path.name for path in out.iterdir()} == {"_manifest.json", manifest.shards[0].name}
    assert blobs.write(tmp_path / "local").shards == manifest.shards


def test_files_with_no_schema_are_scanned_on_the_workers(source, tmp_path, monkeypatch):
    def not_here(*_):
        raise AssertionError("the driver scanned")

    for name, written in {
        "csv": "csv",
        "jsonl": "jsonl",
        "text": "csv",
        "tfrecord": "tfrecord",
    }.items():
        files, out = tmp_path / name, tmp_path / f"{name}-out"
        fm.read(source).drop("tokens").write(files, format=written, shards=3)
        (files / "_manifest.json").unlink()
        expected = fm.read(files, format=name).write(out / "local")
        with monkeypatch.context() as patch:
            patch.setattr(_native, "count_utf8", not_here)
            patch.setattr(_native, "ExampleSurvey", not_here)
            assert fm.read(files, format=name, engine="ray").schema == expected.schema
            assert fm.read(files, format=name).write(out / "ray", engine="ray") == expected
            flags = ["--from", name, "--drop", "id"] if name != "text" else ["--from", name]
            assert (
                cli.run(["convert", str(files), str(out / "cli"), *flags, "--engine", "ray"]) == 0
            )


def test_a_scan_reports_damage_as_it_does_locally(source, tmp_path):
    fm.read(source).write(tmp_path / "in", format="tfrecord", shards=2)
    (tmp_path / "in/_manifest.json").unlink()
    os.truncate(last := max((tmp_path / "in").iterdir()), last.stat().st_size - 1)
    (tmp_path / "bad.csv").write_text("a,b\n" + "1,2\n" * 100 + "1,2,3\n")
    for path in (tmp_path / "in", tmp_path / "bad.csv"):
        said = []
        for engine in ("local", "ray"):
            with pytest.raises(fm.FeedmillError, match="record 4,000|line 102") as caught:
                fm.read(path, engine=engine).count()
            with pytest.warns(fm.FeedmillWarning) as warned:
                rows = fm.read(path, engine=engine, on_error="skip").count()
            said.append((str(caught.value), str(warned.pop(fm.FeedmillWarning).message), rows))
        assert said[0] == said[1]


def test_a_shared_vocabulary_is_extended_as_it_is_locally(source, tmp_path):
    fm.read(TABLE[50:100]).vocab("id", "tokens", shared=True).write(tmp_path / "base")
    for engine in ("local", "ray"):
        dataset = fm.read(source).vocab(extend=tmp_path / "base", min_count=3)
        dataset.vocab("text").write(tmp_path / engine, shards=3, engine=engine)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")
    assert len(list(tmp_path.glob("ray/_vocab/*"))) == 2


def test_warnings_come_back_as_they_do_locally(source, tmp_path):
    fm.read(TABLE[:100]).vocab("text").write(tmp_path / "train")
    dataset = fm.read(source).vocab("text", using=tmp_path / "train")
    dataset = dataset.map(lambda b: b.append_column("x", pa.array(np.full(len(b), 0.1))), version=1)
    found = []
    for engine in ("local", "ray"):
        with pytest.warns(fm.FeedmillWarning) as caught:
            dataset.write(tmp_path / engine, format="tfrecord", shards=4, engine=engine)
        found.append([str(each.message) for each in caught if each.category is fm.FeedmillWarning])
    assert found[0] == found[1]
    assert len(found[1]) == 2


def test_a_data_error_has_the_local_engines_message(source, tmp_path):
    table = TABLE.append_column("n", pa.array([300 if i == 6_500 else 1 for i in range(ROWS)]))
    dataset = fm.read(write_parquet(tmp_path / "bad.parquet", table, 1_000)).shuffle()
    messages = []
    for engine in ("local", "ray"):
        with pytest.raises(fm.FeedmillError, match="row 6,501") as caught:
            dataset.cast({"n": "int8"}).write(tmp_path / engine, shards=4, engine=engine)
        messages.append((type(caught.value), str(caught.value)))
    assert messages[0] == messages[1]


def test_a_job_begun_on_one_engine_resumes_on_the_other(source, tmp_path):
    stop, log = tmp_path / "stop", tmp_path / "log"

    def stopping(batch):
        if stop.exists() and batch["id"][0].as_py() >= 7_000:
            raise RuntimeError("stopped")
        return batch

    dataset = mapped(mapped(fm.read(source), logging_to(log)), stopping)
    dataset.write(tmp_path / "clean", shards=8)
    for first, second in [("local", "ray"), ("ray", "local")]:
        stop.touch()
        with pytest.raises(fm.FeedmillError, match="stopped"):
            dataset.write(tmp_path / first, shards=8, engine=first, workers=1)
        stop.unlink()
        log.unlink()
        dataset.write(tmp_path / first, shards=8, engine=second)
        assert min(int(first_id) for first_id, *_ in logged(log)) >= 6_000
        assert contents(tmp_path / first) == contents(tmp_path / "clean")


def test_a_killed_worker_costs_a_retry_and_endless_deaths_an_error(source, tmp_path):
    def dying(lives):
        def die(batch):
            deaths = list(tmp_path.glob("death-*"))
            if batch["id"][0].as_py() == 3_000 and len(deaths) < lives:
                (tmp_path / f"death-{len(deaths)}").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return batch

        return mapped(fm.read(source), die)

    dying(2).write(tmp_path / "out", shards=4, engine="ray")
    assert len(list(tmp_path.glob("death-*"))) == 2
    assert fm.read(tmp_path / "out").to_arrow().to_pydict() == TABLE.to_pydict()
    with pytest.raises(fm.FeedmillError, match="lost the worker of one task 5 times"):
        dying(100).write(tmp_path / "never", shards=4, engine="ray")


def test_a_killed_node_costs_a_retry(cluster, source, tmp_path):
    (doomed,) = cluster.worker_nodes
    doomed_id, caught = doomed.node_id, tmp_path / "caught"

    def hang_there(batch):
        import ray

        if ray.get_runtime_context().get_node_id() == doomed_id:
            caught.touch()
            time.sleep(600)
        while not caught.exists():
            time.sleep(0.05)
        return batch

    def kill():
        while not caught.exists():
            time.sleep(0.05)
        cluster.remove_node(doomed, allow_graceful=False)

    killer = threading.Thread(target=kill, daemon=True)
    killer.start()
    mapped(fm.read(source), hang_there).write(tmp_path / "out", shards=8, engine="ray")
    killer.join()
    cluster.add_node(**offline.NODE)
    assert fm.read(tmp_path / "out").to_arrow().to_pydict() == TABLE.to_pydict()


def test_two_attempts_at_one_task_do_not_harm_each_other(source, tmp_path):
    from feedmill.formats.table import check_write_options

    gate = threading.Barrier(2, timeout=60)
    plan = mapped(fm.read(source), lambda batch: (gate.wait(), batch)[1])._plan
    unset = dict.fromkeys(["format", "shard_size", "compression", "compression_level"])
    writer = write.make_writer(plan, check_write_options("", shards=2, record="auto", **unset))
    staging, task = Scratch(LOCAL, str(tmp_path)), tasks.Task(0, range(2), quotas=(1_000, 1_000))
    results = []

    def attempt():
        results.append(write.run_task(plan.pipeline, writer, None, staging, task, lambda _: None))

    attempts = [threading.Thread(target=attempt) for _ in range(2)]
    [thread.start() for thread in attempts]
    [thread.join() for thread in attempts]
    for finished in (results[0][0], results[1][0], recover(staging, 0)[0]):
        files = [tmp_path / each.shard.name for each in finished]
        assert fm.read(files).to_arrow().to_pydict() == TABLE[:2_000].to_pydict()


DRIVER = """
import os, sys, time
import feedmill as fm

def slow(batch, hold=sys.argv[3]):
    while batch["id"][0].as_py() >= 4_000 and os.path.exists(hold):
        time.sleep(0.05)
    return batch

dataset = fm.read(sys.argv[1])
dataset.map(slow, schema=dataset.schema, version=1).write(sys.argv[2], shards=8, engine="ray")
"""


def test_a_killed_driver_resumes_on_the_cluster_that_the_address_names(cluster, source, tmp_path):
    (hold := tmp_path / "hold").touch()
    command = [sys.executable, "-c", DRIVER, source, tmp_path / "out", hold]
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    with subprocess.Popen(command, env=environment) as driver:
        while not list(tmp_path.glob("out/_staging/*/*.done")):
            assert driver.poll() is None
            time.sleep(0.05)
        driver.kill()
    done = [path.stem for path in tmp_path.glob("out/_staging/*/*.done")]
    staged = {next(tmp_path.glob(f"out/_staging/*/{n}-0-*.shard")).stat().st_ino for n in done}
    hold.unlink()
    subprocess.run(command, env=environment, check=True)
    assert staged <= {path.stat().st_ino for path in tmp_path.glob("out/part-*")}
    assert fm.read(tmp_path / "out").to_arrow().to_pydict() == TABLE.to_pydict()


def test_a_dest_that_workers_cannot_see_is_refused_at_the_start(source, tmp_path, monkeypatch):
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("needs /proc, for a path that means another folder in each process")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fm.FeedmillError, match="cannot see /proc/self/cwd/out"):
        fm.read(source).write("/proc/self/cwd/out", engine="ray")
    assert not list((tmp_path / "out").iterdir())


def test_a_node_with_another_version_is_refused_at_the_start(cluster, source, tmp_path):
    other = tmp_path / "site" / "feedmill-99.0.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: feedmill\nVersion: 99.0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(other.parent))
        node = cluster.add_node(**offline.NODE)
    try:
        with pytest.raises(fm.FeedmillError, match="node .* has feedmill 99.0, and the driver"):
            fm.read(source).write(tmp_path / "out", engine="ray")
    finally:
        cluster.remove_node(node)
    assert not list((tmp_path / "out").iterdir())


def test_a_function_that_cannot_travel_says_so(source, tmp_path):
    lock = threading.Lock()
    with pytest.raises(fm.FeedmillError, match="cannot be sent to Ray's workers"):
        mapped(fm.read(source), lambda batch: lock and batch).write(tmp_path / "o", engine="ray")


def test_tasks_in_flight_are_bounded_and_results_keep_their_order(cluster, monkeypatch):
    from feedmill.engines import ray_placement
    from feedmill.engines.ray_engine import RayEngine

    most, real = [], ray_placement.Tasks.start

    def start(self, task, running):
        ref = real(self, task, running)
        most.append(running + bool(ref))
        return ref

    monkeypatch.setattr(ray_placement.Tasks, "start", start)
    found = RayEngine(None).run(lambda task, _: -task, range(100), lambda _: None, None)
    assert (found, max(most)) == ([-task for task in range(100)], 4)


def test_model_tasks_keep_their_worker_and_get_a_gpu_where_the_cluster_has_one(cluster, tmp_path):
    import ray

    from feedmill.engines.ray_engine import RayEngine

    def where(task, advance):
        if task == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid(), len(ray.get_gpu_ids())

    found = RayEngine(None).run(where, range(20), lambda _: None, "best")
    assert len(set(found)) <= 3
    assert {gpus for _, gpus in found} == {0}
    # Ray only counts GPUs, so a node may claim one that it lacks.
    node = cluster.add_node(**offline.NODE | {"num_gpus": 1})
    try:
        ((_, gpus),) = set(RayEngine(None).run(where, range(5), lambda _: None, "best"))
    finally:
        cluster.remove_node(node)
    assert gpus == 1


def test_embed_loads_the_model_once_for_each_worker(source, tmp_path, monkeypatch):
    from tests import encoders

    def note_models(batch):
        import gc

        models = [id(each) for each in gc.get_objects() if type(each).__name__ == "BertModel"]
        with open(tmp_path / "log", "a") as file:
            file.writelines(f"{os.getpid()} {model}\n" for model in models)
        return batch

    monkeypatch.setattr(tasks, "by_rows", lambda rows, _, real=tasks.by_rows: real(rows, 10))
    model, texts = encoders.save_encoder(tmp_path / "model"), encoders.texts(80, longest=10)
    dataset = mapped(fm.read(pa.table({"text": texts})), note_models).embed("text", model)
    dataset.write(tmp_path / "out", engine="ray")
    loaded = set(map(tuple, logged(tmp_path / "log")))
    assert 1 <= len(loaded) == len({pid for pid, _ in loaded}) <= 2
    found = encoders.matrix(fm.read(tmp_path / "out").to_arrow()["embedding"])
    encoders.assert_same_vectors(found, encoders.encoded(texts, model))


def test_a_model_that_runs_to_find_a_writes_files_gets_its_gpu(cluster, tmp_path):
    from tests import encoders

    def note_gpus(batch):
        import ray

        with open(tmp_path / "log", "a") as file:
            file.writelines(f"{len(ray.get_gpu_ids())}\n" for _ in range(len(batch)))
        return batch

    (tmp_path / "blob").write_bytes(b"blob")
    model = encoders.save_encoder(tmp_path / "model")
    table = pa.table({"text": encoders.texts(10, longest=10), "path": ["blob"] * 10})
    vectors = mapped(fm.read(table), note_gpus).embed("text", model)
    # Only the first must run the model to find its paths.
    plans = {
        vectors.shuffle().drop("text"): {"1": 20},
        vectors.split({"all": 1.0})["all"].drop("text"): {"0": 10, "1": 10},
    }
    node = cluster.add_node(**offline.NODE | {"num_gpus": 1})
    try:
        for number, (paths, rows_by_gpus) in enumerate(plans.items()):
            blobs = paths.read_files("path", root=tmp_path)
            manifest = blobs.write(tmp_path / str(number), engine="ray")
            assert Counter((tmp_path / "log").read_text().split()) == rows_by_gpus
            assert manifest.rows == 10
            (tmp_path / "log").unlink()
    finally:
        cluster.remove_node(node)


def test_a_shuffle_goes_from_a_store_to_a_store(source, bucket):
    fm.read(source).write(bucket / "in", shards=4)
    dataset = fm.read(bucket / "in").vocab("text").shuffle()
    on_ray, local = (dataset.write(bucket / on, shards=3, engine=on) for on in ("ray", "local"))
    assert on_ray.shards == local.shards
    assert fm.read(bucket / "ray").to_arrow().equals(dataset.to_arrow())


def test_the_command_line_starts_a_cluster_where_there_is_none(source, tmp_path):
    program = f"""
import functools, sys, ray
from feedmill import cli
ray.init = functools.partial(ray.init, **{offline.NODE!r})
status = cli.run(sys.argv[1:])
from feedmill.engines.ray_engine import FeedmillError, RayEngine
try:
    RayEngine(None).run(print, [0], print, "cuda")
except FeedmillError as error:
    print(error)
sys.exit(status)
"""
    command = [
        sys.executable,
        "-c",
        program,
        "convert",
        source,
        tmp_path / "out",
        "--engine",
        "ray",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("wrote 8,000 rows")
    assert "Ray found no GPU on this machine" in done.stdout


def test_lookup_split_text_and_sample_give_the_local_engines_bytes(source, tmp_path):
    side = pa.table({"id": range(1, ROWS), "tags": [f"a|{row % 3}" for row in range(1, ROWS)]})
    rows = fm.read(source).lookup(side, "id").sample({"a|0": 0.3}, per="tags", weight="w")
    for engine in ("local", "ray"):
        with pytest.warns(fm.FeedmillWarning, match=r'keys in "id" \(1\)'):
            rows.split_text("tags", "|").write(tmp_path / engine, shards=3, engine=engine)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_numeric_steps_and_their_fits_give_the_local_engines_bytes(cluster, tmp_path):
    # Enough distinct values that each piece's ranks are thinned.
    table = numbered(60_000).append_column("x", [np.random.default_rng(0).lognormal(0, 3, 60_000)])
    rows = fm.read(write_parquet(tmp_path / "in.parquet", table, 10_000))
    rows = rows.bucketize("x", quantiles=99, into="bin").clip("x", max=99).log1p("x").normalize("x")
    rows = rows.cross("bin", "text", into="both", buckets=99)
    for engine in ("local", "ray"):
        rows.write(tmp_path / engine, shards=3, engine=engine)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_a_saved_preprocessor_is_applied_on_the_workers(source, tmp_path):
    def same(batch):
        return batch

    rows = fm.read(source).select("id", "text").map(same, version=1).normalize("id").vocab("text")
    rows.write(tmp_path / "fitted", engine="ray")
    fm.Preprocessor.load(tmp_path / "fitted", maps=[same]).save(tmp_path / "saved")
    applied = fm.Preprocessor.load(tmp_path / "saved", maps=[same]).apply(source)
    applied.write(tmp_path / "applied", engine="ray")
    assert fm.read(tmp_path / "applied").to_arrow().equals(rows.to_arrow())


def test_the_parts_of_a_split_take_the_same_fits_as_on_threads(source, tmp_path):
    flags = "--select id --split a=0.5,b=0.5 --sample 0.5 --sample-weight w --bucketize id"
    flags += " --quantiles 9 --bucketize-into bin --normalize id --vocab bin"
    for engine in ("local", "ray"):
        command = ["convert", str(source), str(tmp_path / engine), "--engine", engine]
        assert cli.run([*command, *flags.split()]) == 0
    for part in "ab":
        assert contents(tmp_path / "ray" / part) == contents(tmp_path / "local" / part)


def test_where_gives_the_same_shards_as_on_threads(source, tmp_path):
    where = "id >= 2500 and id < 6000"
    for engine in ("local", "ray"):
        fm.read(source, where=where, engine=engine).write(
            tmp_path / engine, shards=3, engine=engine
        )
    assert fm.read(tmp_path / "ray").to_arrow()["id"].to_pylist() == list(range(2500, 6000))
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_an_append_is_hashed_and_written_as_on_threads(source, tmp_path, monkeypatch):
    day = write_parquet(tmp_path / "day.parquet", numbered(3_000, start=ROWS).select([1, 0]), 500)
    first = write_parquet(tmp_path / "first.parquet", numbered(ROWS), 1_000)
    for engine in ("local", "ray"):
        if engine == "ray":
            # The workers have their own.
            monkeypatch.setattr(inputs, "_hash", None)
        dest = tmp_path / engine
        for files, saved in ([first], None), ([first, day], dest), ([day], dest):
            rows = fm.read(files).normalize("id").vocab("text", extend=saved).shuffle()
            manifest = rows.write(dest, append=True, shards=2, engine=engine)
        assert (manifest.rows, manifest.vocab_sizes) == (11_000, {"text": 11_001})
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")
