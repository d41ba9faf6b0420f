"""The manual's snippets run, its links lead somewhere, and it stays short."""

import os
import re
import shlex
import subprocess
from importlib.util import find_spec

import pytest
import torch

import fastshard as fs
from fastshard._tools.cli import main
from manual import PAGES, ROOT, run, snippets, write_files
from shards import run_script

# The first two need a bucket and a GPU, so tests/cloud and tests/gpu run them. The others have tests below.
RUN_APART = ("cloud.md", "gpu.md", "frameworks.md", "README.md")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # Or importing it asks the package index.


def test_the_manual_stays_under_30_000_words():
    """Code and tables count too, as for `wc -w`."""
    assert sum(len(page.read_text().split()) for page in PAGES.values()) < 30_000


def test_the_readme_runs_as_pasted(capsys):
    run("README.md")
    assert "3,000 samples" in capsys.readouterr().out


def skip_without_imports(page):
    for module in re.findall(r"^(?:import|from) (\w+)", "".join(snippets(page)), re.MULTILINE):
        if not find_spec(module):
            pytest.skip(f"needs {module}")


def check_that_map_resumes(source, namespace):
    """It does only if the snippet draws from `rng` alone."""
    if "map=" in source:
        loader = namespace["loader"]
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), list(batches)
        loader.num_workers = 0
        loader.load_state_dict(state)
        torch.testing.assert_close(list(loader), rest, rtol=0, atol=1e-4)


def commands(page):
    lines = "".join(snippets(page, "sh")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("fastshard ")]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in RUN_APART and (snippets(page) or commands(page))]
)
def test_snippets_and_commands_run(page):
    skip_without_imports(page)
    write_files(page)
    run(page, check_that_map_resumes)
    for command in commands(page):
        assert main(command) == 0, command


MODEL_AND_DATA = """
import lightning
import torch

import fastshard as fs


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        return {"loss": (self.weight * x).mean()}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


data, model = fs.Dataset("patches", {"x": fs.Field()}), Model()
optimizer = model.configure_optimizers()
"""


def test_the_frameworks_train_a_model():
    """In a process of its own, since the page replaces torch's loader."""
    skip_without_imports("frameworks.md")
    write_files("frameworks.md")
    script = [MODEL_AND_DATA, *snippets("frameworks.md"), "assert trainer.global_step == 8"]
    run_script("\n".join(script), env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"})


def test_the_cpp_snippets_compile_with_the_headers_that_the_page_names():
    headers = re.findall(r"<fastshard/\w+/\w+\.hpp>", PAGES["cpp.md"].read_text())
    includes = "".join(f"#include {header}\n" for header in headers)
    source = f"{includes}int main() {{\n{''.join(snippets('cpp.md', 'cpp'))}}}\n"
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'cpp'}", "-x", "c++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors(page):
    """As GitHub derives them from headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    pages = [
        *PAGES.values(),
        ROOT / "CHANGELOG.md",
        ROOT / "examples/README.md",
        ROOT / "benchmarks/README.md",
    ]
    links = [
        (page.name, page.parent / (path or page.name), anchor)
        for page in pages
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [
        (name, target.name, anchor)
        for name, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/(\w+\.md)", PAGES["README.md"].read_text())) == set(PAGES) - {"README.md"}


@pytest.mark.parametrize(
    ("file", "pattern"),
    [
        ("pyproject.toml", r'\nversion = "(.*)"'),
        ("CMakeLists.txt", r"project\(fastshard VERSION (\S+)"),
        ("packaging/conda/recipe.yaml", r'version: "(.*)"'),
        ("CHANGELOG.md", r"\n## (\d\S+)"),
        ("docs/install.md", r"fastshard-([\d.]+)-"),
    ],
)
def test_versions_agree(file, pattern):
    assert re.search(pattern, (ROOT / file).read_text())[1] == fs.__version__
