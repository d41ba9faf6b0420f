"""The manual's Python snippets run, and its links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import fastshard as fs
from photos import class_folders
from shards import save

ROOT = Path(__file__).parents[2]
README, RECIPES = ROOT / "README.md", ROOT / "docs" / "recipes.md"
PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if page != RECIPES]


def snippets(text):
    """Those after <!-- fragment --> need a job or a model around them, and are only compiled."""
    return re.findall(r"(<!-- fragment -->\n+)?```python\n(.*?)```", text, re.DOTALL)


def run(text, name):
    namespace = {}
    for fragment, source in snippets(text):
        code = compile(source, name, "exec")
        if not fragment:
            exec(code, namespace)
    return namespace


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readme_runs_as_pasted(capsys):
    run(README.read_text(), README.name)
    assert "3,000 samples" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page.read_text())], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path):
    rng = np.random.default_rng(0)
    save(tmp_path / "patches", rng.random((100, 4, 64, 64), np.float32), [60, 40], "train_")
    save(tmp_path / "scenes", rng.random((40, 4, 64, 64), np.float32), [25, 15], "image_")
    save(tmp_path / "scenes", rng.integers(2, size=(40, 64, 64), dtype=np.uint8), [40], "mask_")
    class_folders(tmp_path / "photos", each=3)
    run(page.read_text(), page.name)


def inside(folder, name):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return f"{folder}/{name}"


def write_scenes(rng):
    tifffile = pytest.importorskip("tifffile")
    options = {"tile": (64, 64), "compression": "zlib", "photometric": "minisblack"}
    for number, size in enumerate([(150, 200), (260, 140)]):
        image, mask = rng.random((2, *size), np.float32), rng.integers(-1, 2, size, np.int8)
        tifffile.imwrite(inside("radar", f"{number}.tif"), image, planarconfig="separate", **options)
        tifffile.imwrite(inside("water", f"{number}.tif"), mask, **options)


def write_scans(_):
    nibabel = pytest.importorskip("nibabel")
    for number, size in enumerate([(100, 110, 96), (104, 96, 80)]):
        mask = np.zeros(size, np.uint8)
        mask[30:60, 30:60, 30:60], mask[40:50, 40:50, 40:50] = 1, 2
        for folder, values in ("scans", mask * np.int16(100)), ("organs", mask):
            nibabel.Nifti1Image(values, np.eye(4)).to_filename(inside(folder, f"{number}.nii.gz"))


def write_weather(rng):
    netcdf = pytest.importorskip("netCDF4")
    sizes = {"time": 20, "latitude": 8, "longitude": 16}
    for year in 2020, 2021:
        with netcdf.Dataset(inside("weather", f"{year}.nc"), "w") as file:
            for axis, size in sizes.items():
                file.createDimension(axis, size)
            for name in "t2m", "u10", "v10":
                file.createVariable(name, "f4", tuple(sizes), zlib=True)[:] = rng.random((20, 8, 16))
            file.createVariable("lsm", "f4", ("latitude", "longitude"))[:] = rng.random((8, 16))


def write_tokens(rng):
    for folder in "web", "code":
        rng.integers(50200, 50257, 20_000, np.uint16).tofile(inside(folder, "0.bin"))


def write_speech(rng):
    for number, frames in enumerate(rng.integers(50, 900, 90)):
        np.save(inside("mels", f"{number}.npy"), rng.random((80, frames), np.float32))
        np.save(inside("texts", f"{number}.npy"), rng.integers(30, size=frames // 9, dtype=np.int16))


def write_episodes(rng):
    root = pytest.importorskip("zarr").open_group("pusht.zarr")
    root.create_array("data/img", data=rng.integers(256, size=(100, 96, 96, 3), dtype=np.uint8))
    root.create_array("data/action", data=rng.random((100, 2), np.float32))
    root.create_array("meta/episode_ends", data=np.array([30, 55, 100]))


def write_tiles(rng):
    pytest.importorskip("albumentations")
    for number, size in enumerate([(100, 120), (90, 70)]):
        np.save(inside("aerial", f"{number}.npy"), rng.integers(256, size=(*size, 3), dtype=np.uint8))
        np.save(inside("roofs", f"{number}.npy"), rng.integers(2, size=size, dtype=np.uint8))


def write_tokenizer(_):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "cat", "dog", "sat", "on", "mat"]
    vocabulary = {word: number for number, word in enumerate(words)}
    pytest.importorskip("transformers").BertTokenizer(vocabulary).save_pretrained("tokenizer")


def write_table(rng):
    features = rng.normal(size=(6000, 12)).astype(np.float32)
    np.save("labels.npy", (features[:, 0] > 1.5).astype(np.int64))
    np.save("features.npy", np.where(features < -2, np.float32("nan"), features))


RECIPE_DATA = {
    "Segmentation on scenes": write_scenes,
    "3-D volumes": write_scans,
    "Forecasting": write_weather,
    "Language models": write_tokens,
    "Fine-tuning": lambda _: None,
    "Speech": write_speech,
    "Robotics": write_episodes,
    "Tables": write_table,
    "Albumentations": write_tiles,
    "A tokeniser": write_tokenizer,
    "MONAI": lambda rng: (pytest.importorskip("monai"), write_scans(rng)),
}
IMPORTS, *SECTIONS = RECIPES.read_text().split("\n## ")


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.splitlines()[0])
def test_each_recipe_runs_alone(section, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # Or importing it asks the package index.
    assert "assert " in section
    assert "<!-- fragment -->" not in section
    RECIPE_DATA[section.splitlines()[0]](np.random.default_rng(0))
    loader = run(IMPORTS + section, RECIPES.name).get("loader")
    if "map=" in section:
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), list(batches)
        loader.num_workers = 0
        loader.load_state_dict(state)
        torch.testing.assert_close(list(loader), rest, rtol=0, atol=1e-4)


def anchors(page):
    """As GitHub derives them from headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    pages = [*PAGES, RECIPES, *ROOT.glob("*.md"), ROOT / "examples/README.md", ROOT / "benchmarks/README.md"]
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
