"""Workload files, overrides, presets and the synthetic data."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fastshard._tools.bench.files import SyntheticData
from fastshard._tools.bench.presets import PRESETS
from fastshard._tools.bench.workload import Workload, apply_settings, scale_data
from fastshard._tools.bench.yaml import parse_override, read_settings
from fastshard._tools.cli import main

RELEASED = """\
model: tiny  # Für Tests
dataset:
  num_files_train: 010
  record_length: 114660.07
  record_length_stdev: 100
reader:
  batch_size: 2
  sample_shuffle: seed
  file_shuffle: off
train:
  computation_time: 1e-3
  computation_time_stdev: 2.5E-4
checkpoint:
  model_size: 1_000
"""
NEWER = """\
model: {name: tiny, model_size_bytes: 1e3}
dataset: {num_files_train: 10, record_length_bytes: 114660, record_length_bytes_stdev: '100'}
data_reader: {batch_size: 2.0, sample_shuffle: random}
train:
  computation_time: {mean: .001, stdev: 0.00025}
evaluation:
"""
EXPECTED = Workload(
    name="tiny",
    train_files=10,
    record_length=114660,
    record_length_stdev=100,
    batch_size=2,
    sample_shuffle=True,
    step_time=0.001,
    step_stdev=0.00025,
    model_size=1000,
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(content):
    Path("w.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return apply_settings(Workload(), read_settings("w.yaml"))


def generate(workload):
    data = SyntheticData(workload)
    missing = data.missing()
    data.mark()
    for number in missing:
        data.write(number)
    return data


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "content",
    [
        RELEASED,
        NEWER,
        RELEASED.replace("\n", "\r\n").encode("utf-8-sig"),
        RELEASED.encode("utf-16"),
        "---\nworkload:\n" + "".join(f"  {line}\n" for line in RELEASED.splitlines()),
    ],
    ids=["released", "newer", "bom-crlf", "utf-16", "saved-by-hydra"],
)
def test_reads_both_spellings_as_people_save_them(content):
    assert load(content) == (EXPECTED, [])


def test_overrides_outrank_a_file_whatever_their_spelling():
    words = ["++workload.dataset.record_length_bytes=1MiB", "train.epochs=3", "checkpoint.model_size="]
    changed, _ = apply_settings(load(RELEASED)[0], dict(map(parse_override, words)))
    assert changed == replace(EXPECTED, record_length=2**20, epochs=3, model_size=Workload().model_size)

    radar, _ = apply_settings(PRESETS["radar"], dict([parse_override("dataset.record_length=400")]))
    assert radar.record_shape == (10, 10)


def test_names_unsupported_keys(capsys):
    Path("w.yaml").write_text("workflow: {train: no}\nreader: {transfer_size: 4}\ntrain: {epoch: 2}\n")
    assert main(["bench", "w.yaml"]) == 0
    assert "reader.transfer_size, train.epoch (did you mean train.epochs?)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("train:\n  epochs: 0", [], "w.yaml, line 2: train.epochs is '0'; expected a whole number of 1"),
        ("train: {epochs: 1.5}", [], "whole number"),
        ("train: {epochs: true}", [], "whole number"),
        ("train: {epochs: [1]}", [], "not a list"),
        ("train:\n  computation_time: 0,5", [], "with a point for decimals"),
        ("train: {computation_time: .nan}", [], "seconds from 0"),
        ("train: {computation_time: -1}", [], "seconds from 0"),
        ("metric: {au: 90}", [], "a share from 0 to 1"),
        ("dataset: {file_prefix: ../x}", [], "without a slash"),
        ("dataset:\n  data_folder: ${oc.env:HOME}", [], "without ${...}"),
        ("dataset: {record_length: 4, record_length_bytes: 9}", [], "contradicts"),
        ("train:\n  epochs: 1\n  epochs: 2", [], "already set at w.yaml, line 2"),
        ("model: a\ntrain: 5", [], "expected indented"),
        ("train:\n  epochs: 1\n\tseed: 2", [], "line 3: not valid YAML"),
        ("train: &a {more: *a}", [], "8 deep"),
        ("a: " + "[" * 5000, [], "nested more than"),
        ("#" * 300_000, [], "larger than 256.0 KiB"),
        ("\x00\x01", [], "position 0 is a control character"),
        (RELEASED.encode("cp1252"), [], "not valid UTF-8; save it as UTF-8"),
        (RELEASED.replace("  ", "\t"), [], "it has a tab; use spaces"),
        (RELEASED.replace(" ", "\xa0"), [], "no-break spaces"),
        (RELEASED.replace("  ", "\xa0\xa0"), [], "no-break spaces"),
        ("", [], "has no keys"),
        ("services: {web: 1}", [], "none of DLIO's keys"),
        ("model: a", ["reader.batch_size=5"], "make 1 step(s)"),
        ("model: a", ["--ranks", "8"], "on 8 rank(s) make 1 step(s)"),
        ("model: a", ["train.total_training_steps=9"], "total_training_steps asks for 9"),
        ("model: a", ["workflow.evaluation=true"], "raise dataset.num_files_eval"),
        ("model: a", ["workflow.generate_data=false"], "add workflow.generate_data=true"),
        ("model: a", ["fastshard.outputs=2"], "no channel axis"),
        ("model: a", ["fastshard.block_size=64"], "needs a shuffle"),
        ("model: a", ["dataset.num_files_train=1e9"], "more than 10,000,000 files"),
        ("model: a", ["dataset.num_samples_per_file=1e12"], "is free"),
        ("model: a", ["workflow.checkpoint=true", "checkpoint.model_size=1e15"], "under checkpoints"),
        ("model: a", ["dataset.data_folder=w.yaml/x"], "is a file"),
        ("model: a", ["batch_size=2"], "did you mean reader.batch_size?"),
        ("model: a", ["epochs"], "expected an override"),
        ("model: a", ["--scale", "nan"], "--scale must be"),
        ("model: a", ["--json", "absent/r.json"], "--json cannot write"),
        ("model: a", ["--timeline", "w.yaml"], "must end in"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refuses_before_writing_anything(capsys, content, words, message):
    Path("w.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert main(["bench", "w.yaml", *words]) != 0
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["w.yaml"]


def test_scale_changes_the_amount_of_data_only():
    assert scale_data(PRESETS["resnet50_a100"], 0.25) == replace(PRESETS["resnet50_a100"], train_files=256)
    assert scale_data(PRESETS["radar"], 0.5 / 244) == replace(
        PRESETS["radar"], train_files=1, samples_per_file=16384
    )


@pytest.mark.parametrize(("suffix", "dtype"), [("npy", "uint8"), ("npz", "int16"), ("npy", "float16")])
def test_generates_dlios_names_and_files_that_numpy_reads(suffix, dtype):
    workload = Workload(train_files=10, eval_files=1, train_subfolders=3, samples_per_file=3)
    data = generate(replace(workload, format=suffix, element_type=dtype, record_dims=(5, 7)))

    assert data.train[4] == f"data/train/1/img_04_of_10.{suffix}"
    assert data.valid == [f"data/valid/img_0_of_1.{suffix}"]
    arrays = [np.load(path) if suffix == "npy" else np.load(path)["x"] for path in data.train + data.valid]
    assert {(array.shape, array.dtype.name) for array in arrays} == {((3, 5, 7), dtype)}
    assert len({row.tobytes() for array in arrays for row in array}) == 33
    assert data.missing() == []


def test_finishes_an_interrupted_generation_with_the_same_bytes():
    data = generate(Workload())
    before = contents()
    Path(data.train[5]).rename("data/train/.img_5_of_8.npy.unfinished")
    assert data.missing() == [5]
    generate(Workload())
    assert contents() == before


def test_takes_over_a_folder_marked_in_format_1():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/bench", "data")
    Path("data/train").mkdir()
    np.save("data/train/img_0_of_8.npy", np.zeros((1, 256, 256), np.uint8))
    assert SyntheticData(Workload()).missing() == list(range(1, 8))

    marker = Path("data/fastshard-bench.json")
    marker.write_text(json.dumps({**json.loads(marker.read_text()), "version": 2}))
    with pytest.raises(ValueError, match="version 2, not 1"):
        SyntheticData(Workload()).missing()


def test_never_overwrites_other_data(capsys):
    Path("real/train").mkdir(parents=True)
    np.save("real/train/img_0_of_8.npy", np.arange(5))
    data = generate(Workload())
    np.save(data.train[1], np.arange(5))
    Path("w.yaml").write_text("dataset: {keep_files: false}")
    before = contents()

    for override, message in [
        ("dataset.data_folder=real", "did not generate"),
        ("dataset.record_length=100", "record_dims [256, 256], not [10, 10]"),
        ("train.epochs=1", "img_1_of_8.npy has changed size"),
    ]:
        assert main(["bench", "w.yaml", override]) == 1
        assert message in capsys.readouterr().err
    assert contents() == before


def test_removes_only_what_it_generated():
    data = generate(Workload(train_subfolders=2))
    Path("data/train/1/notes.txt").write_text("mine")
    data.remove()
    assert list(contents()) == [Path("data/train/1/notes.txt")]
