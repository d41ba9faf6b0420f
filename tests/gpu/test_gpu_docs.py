"""The manual's page on GPUs, on the machine's own or the fake one."""

import manual


def test_the_snippet_runs(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.write_files("gpu.md")
    loader = manual.run("gpu.md")["loader"]
    assert loader.stats().sent_bytes > 0
    loader.close()
