"""A real cluster whose head runs no tasks. test_ray.py runs this file; pytest does not collect it.

Ray only counts GPUs, so a node may claim some that it lacks.
"""

import json
import os
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from subprocess import Popen

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.engines import ray_engine, tasks
from feedmill.engines.ray_engine import RayEngine
from feedmill.plan import fitting
from feedmill.steps import shuffle
from tests.engines.ray import offline
from tests.tables import contents, numbered, write_parquet

CPU, GPU = "CPU:1", "CPU:1 GPU:1"


@contextmanager
def head(**options):
    assert os.environ.get("RAY_USAGE_STATS_ENABLED") == "0", "run this through test_ray.py"
    import ray
    from ray.cluster_utils import Cluster

    options |= offline.NODE | {"num_cpus": 0, "include_log_monitor": False}
    # Else a dead node is missed only after several seconds.
    options["_system_config"] = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
    cluster = Cluster(True, head_node_args=options)
    try:
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(ray_engine, "_SECONDS_BETWEEN_LOOKS", 0.1)
    monkeypatch.setattr(ray_engine, "_QUIET_SECONDS_FOR_NODE", 600)


def join(cluster, cpus, gpus=0):
    return cluster.add_node(**offline.NODE | {"num_cpus": cpus, "num_gpus": gpus})


def leave(cluster):
    import ray

    for node in list(cluster.worker_nodes):
        cluster.remove_node(node)
    until(lambda: "CPU" not in ray.cluster_resources())


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, f"the demand is {demand()}"
        time.sleep(0.05)
    return found


def demand():
    """What waits for a place, from the report that Ray's autoscaler reads."""
    import ray

    reply = ray._private.worker.global_worker.gcs_client.get_all_resource_usage()
    found = Counter()
    for each in reply.resource_usage_data.resource_load_by_shape.resource_demands:
        shape = " ".join(f"{name}:{count:g}" for name, count in sorted(each.shape.items()))
        queued = each.num_ready_requests_queued + each.num_infeasible_requests_queued
        found[shape] += queued + each.backlog_size
    return +found


def beside(call):
    """Its future. A failed test must not wait for it."""
    future = Future()

    def run():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def started(folder):
    return len(list(folder.glob("task *")))


def start(folder, count, heavy, workers=None):
    """Tasks that each wait for the file `go`, or for their own `go 3`."""

    def work(task, advance):
        import ray

        from feedmill.runtime import parallel

        (folder / f"task {task} {os.getpid()}").touch()
        while not ((folder / "go").exists() or (folder / f"go {task}").exists()):
            time.sleep(0.05)
        gpus = len(ray.get_gpu_ids())
        return task, parallel.workers(), gpus, os.environ.get("CUDA_VISIBLE_DEVICES")

    return beside(lambda: RayEngine(workers).run(work, range(count), lambda _: None, heavy))


@pytest.fixture(scope="class")
def bare_head():
    with head(no_monitor=True) as cluster:
        yield cluster


@pytest.fixture
def cluster(bare_head):
    yield bare_head
    leave(bare_head)


class TestWithNodesAddedByHand:
    def test_workers_with_gpus_are_asked_for_while_tasks_wait(self, cluster, tmp_path):
        import ray

        job = start(tmp_path, 7, "cuda")
        until(lambda: demand() == {GPU: 2})
        join(cluster, 4, gpus=2)
        until(lambda: started(tmp_path) == 2 and demand() == {GPU: 2})
        join(cluster, 4, gpus=2)
        until(lambda: started(tmp_path) == 4 and demand() == {GPU: 3})
        for task in range(6):
            (tmp_path / f"go {task}").touch()
        # The last task keeps one GPU, and the autoscaler may have the others back.
        until(lambda: ray.available_resources().get("GPU") == 3 and not demand())
        assert started(tmp_path) == 7
        leave(cluster)
        until(lambda: demand() == {GPU: 1})
        (tmp_path / "go").touch()
        join(cluster, 1, gpus=1)
        found = job.result(120)
        assert [(task, gpus) for task, _, gpus, _ in found] == [(task, 1) for task in range(7)]
        assert {visible for *_, visible in found} == {"0", "1"}
        until(lambda: ray.available_resources().get("GPU") == 1 and not demand())

    def test_tasks_are_sized_for_the_nodes_that_come(self, cluster, tmp_path):
        job = start(tmp_path, 1, None)
        until(lambda: demand() == {CPU: 1})
        (tmp_path / "go").touch()
        join(cluster, 3)
        assert job.result(120)[0][1] == 3
        (tmp_path / "go").unlink()
        job = start(tmp_path, 1, "best")
        until(lambda: started(tmp_path) == 2)
        # No node will have the three cores that the task asked for.
        leave(cluster)
        (tmp_path / "go").touch()
        join(cluster, 2)
        assert job.result(120) == [(0, 2, 0, "")]

    def test_workers_caps_what_is_asked_for_and_what_runs(self, cluster, tmp_path):
        import ray

        jobs = []
        for heavy in (None, "cpu"):
            (folder := tmp_path / str(heavy)).mkdir()
            jobs.append((folder, start(folder, 9, heavy, workers=1 + len(jobs))))
        until(lambda: demand() == {CPU: 3})
        join(cluster, 5)
        until(lambda: [started(folder) for folder, _ in jobs] == [1, 2])
        until(lambda: ray.available_resources().get("CPU") == 2 and not demand())
        for folder, job in jobs:
            (folder / "go").touch()
            assert [task for task, *_ in job.result(120)] == list(range(9))
        assert len({path.name.split()[2] for path in folder.glob("task *")}) == 2

    def test_a_wait_for_a_gpu_is_told_and_ctrl_c_ends_it(self, cluster, monkeypatch):
        import ray

        def run():
            RayEngine(None).run(lambda *_: None, range(5), lambda _: None, "cuda")

        def interrupt(message):
            said.append(message)
            until(lambda: demand() == {GPU: 2})
            signal.raise_signal(signal.SIGINT)

        said = []
        monkeypatch.setattr(ray_engine, "warn", interrupt)
        with monkeypatch.context() as patch:
            patch.setattr(ray_engine, "_MINUTES_FOR_GPU", 0)
            with pytest.raises(fm.FeedmillError, match='(?s)no Ray node has had .* GPU.*"cpu"'):
                run()
        monkeypatch.setattr(ray_engine, "_QUIET_SECONDS_FOR_NODE", 0)
        monkeypatch.setattr(ray_engine, "_QUIET_SECONDS_FOR_WORKER", 0)
        with pytest.raises(KeyboardInterrupt):
            run()
        until(lambda: not demand())

        join(cluster, 2, gpus=1)
        ray.get((taken := ray.util.placement_group([{"GPU": 1}])).ready())
        with pytest.raises(KeyboardInterrupt):
            run()
        until(lambda: not demand())
        ray.util.remove_placement_group(taken)
        assert said[0].startswith("no Ray node has 1 CPU and a GPU, so the job waits")
        assert said[1].startswith("the job waits for Ray to start a worker with 1 CPU and a GPU")

    def test_a_late_node_that_cannot_see_dest_is_refused(self, cluster, tmp_path, monkeypatch):
        import ray

        def elsewhere(*arguments, **options):
            return Popen(*arguments, **options | {"cwd": "node"})

        if not os.path.isdir("/proc/self/cwd"):
            pytest.skip("needs /proc, for a path that means another folder in each process")
        monkeypatch.chdir(tmp_path)
        job = beside(lambda: fm.read(numbered(9)).write("/proc/self/cwd/out", engine="ray"))
        until(demand)
        (tmp_path / "node").mkdir()
        # A node's workers keep the folder in which it was started.
        with monkeypatch.context() as patch:
            patch.setattr(ray._private.services, "ConsolePopen", elsewhere)
            join(cluster, 1)
        with pytest.raises(fm.FeedmillError, match="node .* cannot see /proc/self/cwd/out"):
            job.result(120)

    def test_the_bytes_are_the_same_as_the_cluster_grows_and_shrinks(
        self, cluster, tmp_path, monkeypatch
    ):
        def held(batch):
            for first in (0, 4_000):
                if batch["id"][0].as_py() == first:
                    (tmp_path / f"at {first}").touch()
                    while (tmp_path / f"hold {first}").exists():
                        time.sleep(0.05)
            return batch

        monkeypatch.setattr(fitting, "_MOST_TASK_BYTES", 1)
        monkeypatch.setattr(shuffle, "_LEAST_RUN_BYTES", 100_000)
        table = numbered(8_000).append_column("tokens", [[[i % 97] * 3 for i in range(8_000)]])
        rows = fm.read(write_parquet(tmp_path / "in.parquet", table, 500))
        rows = rows.map(held, schema=rows.schema, version=1).vocab("tokens", "text")
        rows = rows.shuffle().pack({"tokens": 64})
        (tmp_path / "hold 0").touch()
        (tmp_path / "hold 4000").touch()
        job = beside(lambda: rows.write(tmp_path / "ray", shards=3, engine="ray"))
        # Both changes come while vocab counts.
        until(lambda: demand() == {CPU: 2})
        join(cluster, 2)
        until((tmp_path / "at 0").exists)
        (tmp_path / "hold 0").unlink()
        until((tmp_path / "at 4000").exists)
        leave(cluster)
        (tmp_path / "hold 4000").unlink()
        join(cluster, 1)
        job.result(120)
        rows.write(tmp_path / "local", shards=3)
        assert contents(tmp_path / "ray") == contents(tmp_path / "local")


@contextmanager
def autoscaled(folder):
    """Ray's autoscaler, whose nodes start on this machine.

    AutoscalingCluster is the same, but it ends every Ray process on the machine.
    """
    import psutil
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    def kind(most, **resources):
        resources |= {"TPU": 0, "object_store_memory": 100 << 20}
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = {
        "cluster_name": "test",
        "max_workers": 9,
        "idle_timeout_minutes": 0.02,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": kind(0, CPU=0),
            "cpu": kind(8, CPU=1),
            "gpu": kind(1, CPU=1, GPU=1),
        },
        "provider": {
            "type": "fake_multinode",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "worker_setup_commands": [],
        "worker_start_ray_commands": [],
    }
    (path := folder / "autoscaler.json").write_text(json.dumps(config))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_FAKE_CLUSTER", "1")
        patch.setenv("AUTOSCALER_UPDATE_INTERVAL_S", "1")
        named = {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
        with head(autoscaling_config=str(path), gcs_server_port=port, env_vars=named) as cluster:
            (monitor,) = cluster.head_node.all_processes["monitor"]
            try:
                yield
            finally:
                for process in psutil.Process(monitor.process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def test_rays_autoscaler_starts_gpus_for_embed_and_takes_them_back(tmp_path, monkeypatch):
    import ray

    from tests import encoders

    def cpu_for_gpu(batch):
        from feedmill.models import devices

        def chosen(name):
            (tmp_path / f"model on {name} of {len(ray.get_gpu_ids())}").touch()
            return devices.torch.device("cpu")

        devices.chosen = chosen
        return batch

    monkeypatch.setattr(tasks, "by_rows", lambda rows, _, real=tasks.by_rows: real(rows, 10))
    model = encoders.save_encoder(tmp_path / "model")
    texts = fm.read(pa.table({"text": encoders.texts(30, longest=10)}))
    on_gpu = texts.map(cpu_for_gpu, schema=texts.schema).embed("text", model, device="cuda:1")
    with autoscaled(tmp_path):
        with pytest.warns(fm.FeedmillWarning, match='takes "cuda:1" as "cuda"'):
            found = on_gpu.write(tmp_path / "ray", engine="ray")
        assert any("GPU" in node["Resources"] for node in ray.nodes())
        until(lambda: "CPU" not in ray.cluster_resources())
    assert [path.name for path in tmp_path.glob("model on *")] == ["model on cuda of 1"]
    expected = texts.embed("text", model, device="cpu").write(tmp_path / "local")
    assert [shard.checksum for shard in found.shards] == [s.checksum for s in expected.shards]
