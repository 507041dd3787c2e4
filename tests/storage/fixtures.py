"""Another folder's tests get these by importing them in its conftest.py."""

import pytest

from tests.storage import servers
from tests.storage.bucket import Bucket
from tests.storage.proxy import Proxy


@pytest.fixture(scope="session")
def s3_port():
    if reason := servers.missing("moto", "flask", "flask_cors"):
        pytest.skip(f"the S3 server {reason}")
    with servers.s3_server() as port:
        yield port


@pytest.fixture
def bucket(s3_port, monkeypatch):
    """`bucket / "key"` is an s3:// URI, which the environment leads through `bucket.proxy`."""
    with Proxy(s3_port) as proxy:
        for name, value in servers.s3_environment(proxy.port).items():
            monkeypatch.setenv(name, value)
        yield Bucket(proxy)
