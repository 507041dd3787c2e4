"""An S3 server (moto's) and an emulator of Google's store, each a process on loopback."""

import importlib.util
import os
import subprocess
import sys
from contextlib import contextmanager

KEY, SECRET = "dummy-key-id", "dummy/secret+key"

# Each prints its port, and ends with its stdin, so that none outlives a test run that is killed.
_S3 = """
import logging, sys, threading
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

logging.disable(logging.ERROR)
server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()
"""
_GCS = """
import os, socket, sys
from gcp_storage_emulator.server import create_server

with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket").start()
print(port, flush=True)
sys.stdin.read()
os._exit(0)
"""


def missing(*modules):
    """Why a server cannot start here, or None."""
    absent = [module for module in modules if not importlib.util.find_spec(module)]
    return f"needs {', '.join(absent)}, from the test dependency group" if absent else None


def s3_environment(port):
    """What points every S3 client at loopback, and keeps it from looking for credentials."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def s3_server():
    """A context manager that gives the port."""
    return _running(_S3)


def gcs_server():
    """Its one bucket is called "bucket"."""
    return _running(_GCS)


@contextmanager
def _running(script):
    settings = {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_DISABLE_GLOBAL_CORS": "true"}
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | settings,
    ) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()
