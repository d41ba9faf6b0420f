"""The manual's Python snippets run, and its links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pytest

from shards import save

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    """Those after <!-- fragment --> need a job or a model around them, and are only compiled."""
    return re.findall(r"(<!-- fragment -->\n+)?```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    save(tmp_path / "patches", rng.random((100, 4, 64, 64), np.float32), [60, 40], "train_")
    save(tmp_path / "scenes", rng.random((40, 4, 64, 64), np.float32), [25, 15], "image_")
    save(tmp_path / "scenes", rng.integers(2, size=(40, 64, 64), dtype=np.uint8), [40], "mask_")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for fragment, source in snippets(page):
        code = compile(source, page.name, "exec")
        if not fragment:
            exec(code, namespace)


def test_links_lead_to_files():
    pages = [*PAGES, ROOT / "examples" / "README.md", ROOT / "benchmarks" / "README.md"]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
