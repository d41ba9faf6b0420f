"""The manual's page on object storage, against the bucket on loopback."""

import numpy as np
import torch

import fastshard as fs
import manual


def test_the_snippet_gives_the_batches_of_the_files_on_disk(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    manual.write_patches(np.random.default_rng(0), bucket / "patches")

    loader = manual.run("cloud.md")["loader"]
    on_disk = fs.DataLoader(fs.Dataset(bucket / "patches"), 32, shuffle=True, block_size=loader.block_size)
    on_disk.load_state_dict(loader.state_dict())
    loader.load_state_dict(loader.state_dict())
    assert torch.equal(torch.cat(list(loader)), torch.cat(list(on_disk)))
