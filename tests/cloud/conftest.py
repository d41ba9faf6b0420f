"""Stores on loopback. Every client gets an endpoint there and dummy keys, also for the metadata service."""

import os
import re
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from soak.object_store import ON_LOOPBACK, ObjectStore, s3_options


class Bucket:
    """A folder that is also the bucket s3://bucket."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.web = f"{server.url}/bucket"
        self.options = {**s3_options(server.url), "retry_config": {"init_backoff": 0.001}}

    def __truediv__(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name


@pytest.fixture(scope="package")
def folder_server():
    with ObjectStore() as server:
        yield server


@pytest.fixture(scope="package", autouse=True)
def outside():
    """Stands in for every metadata service, and as their proxy for all other hosts."""
    with ObjectStore() as server, pytest.MonkeyPatch.context() as patch:
        server.fault = lambda request: 403
        for name in list(os.environ):
            if re.fullmatch(
                "(AWS|AZURE|AZURITE|GOOGLE|GCE|IDENTITY|MSI|STORAGE)_.*|.*_(PROXY|CA_BUNDLE)", name, re.I
            ):
                patch.delenv(name)
        for name, value in ON_LOOPBACK.items():
            patch.setenv(name, value)
        for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
            patch.setenv(name, os.devnull)
        for name in ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AZURE_MSI_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY"):
            patch.setenv(name, server.url)
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            patch.setenv(name, server.url.removeprefix("http://"))
        yield server


@pytest.fixture(autouse=True)
def _nothing_leaves(outside):
    outside.requests.clear()
    yield
    assert outside.requests == []


@pytest.fixture
def quiet_server():
    """For tests that must not meet a late request of an earlier test. Each costs a process that fetches."""
    with ObjectStore() as server:
        yield server


@pytest.fixture
def bucket(request, tmp_path):
    server = request.getfixturevalue(
        "quiet_server" if "quiet_server" in request.fixturenames else "folder_server"
    )
    server.root, server.page, server.fault = tmp_path / "store", 1000, lambda request: None
    (server.root / "bucket").mkdir(parents=True)
    return Bucket(server, server.root / "bucket")


@pytest.fixture
def other_server(bucket):
    """Another origin with the same objects."""
    with ObjectStore(bucket.server.root) as server:
        yield server
