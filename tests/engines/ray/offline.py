"""Starts a program so that Ray, if it uses it, can reach nothing but loopback.

Turning usage statistics off does not stop Ray's look-up of cloud metadata: a bootstrap file in HOME
does. Where a network namespace can be made, that makes sure.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

# Stops Ray from asking a metadata server whether the machine has a TPU.
NODE = {"num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}

_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def run(arguments, **options):
    """Runs Python with `arguments`."""
    # Short, since Ray's sockets go in it and their paths are limited.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        environment |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
        }
        command = [*_in_namespace(), sys.executable, *arguments]
        return subprocess.run(command, env=environment, check=False, **options)


def _in_namespace():
    for flags in (["--net"], ["--map-root-user", "--net"]):
        prefix = ["unshare", *flags, sys.executable, __file__]
        try:
            if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
                return prefix
        except FileNotFoundError:
            break
    return []


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    os.execvp(sys.argv[1], sys.argv[1:])
