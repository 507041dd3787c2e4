"""Runs programs in forks of one process that has imported torch and transformers.

A fresh interpreter would take 3 to 9 seconds for those. A fork imports Feedmill itself, and exits
as any program does.
"""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

_IMPORTED = ["sentence_transformers", "transformers.trainer", "pandas"]
_SETTINGS = {
    # Neither CUDA nor OpenMP's threads survive a fork.
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_MOST_SECONDS = 300


@contextmanager
def server():
    """Gives `_run`."""
    # -P, or this folder's modules would hide others.
    command = [sys.executable, "-P", __file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | _SETTINGS, text=True, **pipes) as process:
        yield partial(_run, process)
        # It ends with its stdin too, but a DataLoader's forked worker may still hold that open.
        process.terminate()


def _run(process, program, *arguments, ranks=1, **variables):
    """Runs a script or Python's source. Gives the set of exit statuses, and the first's output.

    Several ranks learn their places from torchrun's variables.
    """
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(program, str):
            (script := Path(folder, "program.py")).write_text(program)
            program = script
        request = folder, list(map(str, (program, *arguments))), ranks, variables
        print(json.dumps(request), file=process.stdin, flush=True)
        statuses = set(json.loads(process.stdout.readline()))
        for path in sorted(Path(folder).glob("*.err")):
            sys.stderr.write(path.read_text())
        return statuses, Path(folder, "0.out").read_text()


def _become(rank, folder, argv, ranks, variables):
    signal.alarm(_MOST_SECONDS)
    for fd, path in enumerate([os.devnull, f"{folder}/{rank}.out", f"{folder}/{rank}.err"]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), fd)
    if ranks > 1:
        variables |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks}
    os.environ.update({name: str(value) for name, value in variables.items()})
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    gc.disable()
    for name in _IMPORTED:
        import_module(name)
    gc.freeze()
    gc.enable()
    for request in map(json.loads, sys.stdin):
        children = [os.fork() or _become(rank, *request) for rank in range(request[2])]
        ends = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        print(json.dumps(ends), flush=True)
