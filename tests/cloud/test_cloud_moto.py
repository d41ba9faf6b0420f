"""A real S3 server, behind a proxy that injects faults: the library and the commands."""

import itertools
import json
import logging

import boto3
import numpy as np
import pytest
import zarr
from moto.server import ThreadedMotoServer
from soak.object_store import ObjectStore, s3_options

import fastshard as fs
from fastshard._tools.cli import main
from shards import assert_same, pictures
from stored_arrays import assert_equal, read_all

ROWS = pictures(24, (3, 16, 16))
FIELDS = (fs.Field(), fs.Index())


class S3:
    def __init__(self, port, proxy):
        self.proxy = proxy
        self.options = {**s3_options(proxy.url), "retry_config": {"init_backoff": 0.001}}
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
        self.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", **keys)
        self.client.create_bucket(Bucket="bucket")

    def upload(self, folder, prefix):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            key = f"{prefix}/{path.relative_to(folder)}"
            self.client.put_object(Bucket="bucket", Key=key, Body=path.read_bytes())


@pytest.fixture(scope="module")
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        _, port = server.get_host_and_port()
        with ObjectStore(upstream=port) as proxy:
            yield S3(port, proxy)
        server.stop()


def test_odd_keys_pages_and_faults(s3, tmp_path):
    for name, rows in zip(["1 a", "2+b", "3%20c", "4%", "5é", "6=&"], np.split(ROWS, 6)):
        np.save(tmp_path / f"{name}.npy", rows)
    s3.upload(tmp_path, "odd keys")
    s3.client.put_object(Bucket="bucket", Key="odd keys/", Body=b"")  # As the console marks a folder.
    faults = itertools.cycle([503, None, "short", None, "reset", None, None, None, None])
    s3.proxy.fault = lambda request: next(faults)
    try:
        dataset = fs.Dataset("s3://bucket/odd keys", FIELDS, storage_options=s3.options)
        assert_equal(read_all(dataset, batch_size=24), ROWS)
    finally:
        s3.proxy.fault = lambda request: None
    assert any("continuation-token" in request.target for request in s3.proxy.requests)

    s3.client.put_object(Bucket="bucket", Key="odd keys/2+b.npy", Body=(tmp_path / "4%.npy").read_bytes())
    with pytest.raises(OSError, match=r"odd keys/2\+b\.npy: it was replaced"):
        dataset[4]
    s3.client.delete_object(Bucket="bucket", Key="odd keys/5é.npy")
    with pytest.raises(FileNotFoundError, match=r"5é\.npy: it was deleted"):
        dataset[16]
    with pytest.raises(FileNotFoundError, match="no object at or under s3://bucket/odd;"):
        fs.Dataset("s3://bucket/odd", storage_options=s3.options)
    with pytest.raises(FileNotFoundError, match="no bucket 'other'"):
        fs.Dataset("s3://other/*.npy", storage_options=s3.options)


def test_an_empty_part_of_a_key_counts(s3, tmp_path):
    keys = ["gap/a/0.npy", "gap/a//0.npy", "gap//a/0.npy", "/gap/a/0.npy", "gap/b//c/0.npy", "gap/t\tb/0.npy"]
    for number, key in enumerate(keys):
        np.save(tmp_path / "0.npy", [number])
        s3.client.put_object(Bucket="bucket", Key=key, Body=(tmp_path / "0.npy").read_bytes())
    addresses = [f"s3://bucket/{key}" for key in keys]
    for number, address in enumerate(addresses):
        for source in (address, address[:-5], address[:-5] + "*.npy"):
            dataset = fs.Dataset(source, storage_options=s3.options)
            assert (dataset.files, dataset[0].item()) == ([address], number)
    assert fs.Dataset(addresses, storage_options=s3.options)[range(6)].tolist() == [*range(6)]
    assert fs.Dataset("s3://bucket/gap/*//c/*", storage_options=s3.options).files == [addresses[4]]
    with pytest.raises(FileNotFoundError, match="gap///a"):
        fs.Dataset("s3://bucket/gap///a/0.npy", storage_options=s3.options)


def test_a_presigned_address(s3, tmp_path):
    np.save(tmp_path / "a+ é.npy", ROWS)
    s3.upload(tmp_path, "signed")
    address = s3.client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "signed/a+ é.npy"})
    assert_equal(fs.Dataset(address)[[3, 20]], ROWS[[3, 20]])


@pytest.mark.parametrize("by_profile", [False, True])
def test_settings_from_the_environment(s3, tmp_path, monkeypatch, by_profile):
    zarr.create_array(tmp_path / "a.zarr", data=ROWS, chunks=(6, 3, 16, 16))
    s3.upload(tmp_path, "environment")
    settings = {
        "AWS_ENDPOINT_URL": s3.proxy.url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
    }
    if by_profile:
        (tmp_path / "keys").write_text("[lab]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n")
        settings = {"AWS_ENDPOINT_URL": s3.proxy.url, "AWS_PROFILE": "lab"}
        settings |= {
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"),
            "AWS_CONFIG_FILE": str(tmp_path / "no"),
        }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert_equal(fs.Dataset("s3://bucket/environment/*.zarr")[[0, 23]], ROWS[[0, 23]])


def test_commands(s3, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with fs.Writer("set", shard_size=ROWS[:12].nbytes + 96) as writer:
        writer.append({"image": ROWS, "label": np.arange(24)})
    np.savez_compressed("set/packed.npz", x=ROWS)
    zarr.create_array("set/a.zarr", data=ROWS, chunks=(12, 3, 16, 16))
    s3.upload(tmp_path / "set", "set")
    options = [f"--storage-option={name}={value}" for name, value in s3_options(s3.proxy.url).items()]

    def run(line, root="s3://bucket/", status=0):
        found = main([*line.format(root).split(), *options, "--json"])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return json.loads(out.replace(f"{tmp_path}/", "s3://bucket/"))

    for source in ("shard*", "packed.npz", "a.zarr"):
        for command in ("inspect", "verify", "stats"):
            assert run(f"{command} {{}}set/{source}") == run(f"{command} {{}}set/{source}", "")
    assert run("stage {}set/shard* staged")["staged_files"] == 4
    for source in ("packed.npz", "a.zarr"):
        run(f"reshard {{}}set/{source} out --overwrite")
        assert_same(fs.Dataset("out", fs.Field())[range(24)].numpy().tolist(), ROWS.tolist())
    for root, name in (("s3://bucket/", "remote.png"), ("", "local.png")):
        assert main(["preview", f"{root}set/a.zarr", "--output", name, *options]) == 0
    assert (tmp_path / "remote.png").read_bytes() == (tmp_path / "local.png").read_bytes()
    capsys.readouterr()
    report = run("doctor {}set/a.zarr --seconds 0.01")
    assert (report["data"]["file_system"]["name"], report["data"]["samples"]) == ("s3", 24)

    damaged = bytearray((tmp_path / "set/shard-00000.image.npy").read_bytes())
    damaged[-1] ^= 1
    s3.client.put_object(Bucket="bucket", Key="set/shard-00000.image.npy", Body=bytes(damaged))
    (problem,) = run("verify {}set/shard*", status=1)["problems"]
    assert problem.startswith("s3://bucket/set/shard-00000.image.npy: its checksum")
