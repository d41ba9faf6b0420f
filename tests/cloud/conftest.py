"""Stores on loopback. Every client gets an endpoint there and dummy keys, also for the metadata service."""

import os
import re
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from soak.object_store import ObjectStore, s3_options

NO_MACHINE_IDENTITY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}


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


@pytest.fixture(autouse=True)
def _no_real_settings(monkeypatch, folder_server):
    for name in list(os.environ):
        if re.fullmatch("(AWS|AZURE|GOOGLE|GCE|IDENTITY|MSI|STORAGE)_.*|.*_PROXY", name, re.IGNORECASE):
            monkeypatch.delenv(name)
    for name, value in NO_MACHINE_IDENTITY.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")  # A request for any other host would end at the proxy below.
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    for name in ("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, folder_server.url)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, folder_server.url.removeprefix("http://"))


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
