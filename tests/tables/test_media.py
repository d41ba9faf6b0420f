"""Columns of sound and pictures, against soundfile and Pillow."""

import io
import json
import pickle
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import fastshard as fs
from fastshard._tools.cli import main
from table_files import FORMS, rows_of, write, write_parts

RNG = np.random.default_rng(0)
CLIPS = [RNG.uniform(-1, 1, (frames, 2)) for frames in RNG.integers(20, 90, 30)]


def encoded(clip, rate=8000, **options):
    soundfile.write(file := io.BytesIO(), clip, rate, **{"format": "WAV", **options})
    return file.getvalue()


def table_of(files, **feature):
    table = pa.table({"x": [{"bytes": each, "path": "a"} for each in files], "n": range(len(files))})
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": {"x": feature}}})})


@pytest.mark.parametrize("form", [*FORMS, "memory"])
@pytest.mark.parametrize(
    ("subtype", "dtype"), [("PCM_16", "int16"), ("PCM_24", "int32"), ("FLOAT", "float32")]
)
def test_sound(form, subtype, dtype):
    files = [encoded(clip, subtype=subtype) for clip in CLIPS]
    expected = [soundfile.read(io.BytesIO(each), dtype=dtype)[0].T for each in files]
    source = table_of(files) if form == "memory" else write_parts(table_of(files), "data", form, [0, 19, 11])
    data = fs.Dataset(source, fs.Field("x"))
    assert rows_of(data) == [each.tolist() for each in expected]
    (joined,) = fs.DataLoader(data, 30, batching=fs.Joined())
    assert joined.tolist() == np.hstack(expected).tolist()
    (crops,) = fs.DataLoader(data, 30, augment=fs.Augment(crop=(16,)))
    for crop, clip in zip(crops.numpy(), expected):
        assert any((clip[:, at : at + 16] == crop).all() for at in range(clip.shape[1] - 15))


def test_other_sound_comes_as_bytes():
    flac, wav = [encoded(CLIPS[0], format="FLAC")], [encoded(CLIPS[0])]
    assert fs.Dataset(write(table_of(flac), "flac", "parquet"))[0]["x"] == flac[0]
    assert fs.Dataset(table_of(wav, decode=False))[0]["x"] == wav[0]
    assert fs.Dataset(table_of(wav), (fs.Field("x.bytes"), fs.Field("x.path")))[0] == (wav[0], "a")


@pytest.mark.parametrize(
    ("files", "feature", "message"),
    [
        ([encoded(CLIPS[0]), encoded(CLIPS[1], 16000)], {}, "at 8000 Hz, and another .* at 16000 Hz"),
        ([encoded(CLIPS[0])] * 2, {"sampling_rate": 16000}, "would resample it to 16000 Hz"),
        ([encoded(CLIPS[0])] * 2, {"num_channels": 1}, "would mix them to 1"),
        ([encoded(CLIPS[0]), b"no sound, and long enough"], {}, "only some of its rows are WAV"),
        ([encoded(CLIPS[0]), None], {}, "hold no bytes"),
    ],
)
@pytest.mark.parametrize("counts", [[2], [1, 1]])
def test_sound_that_differs_is_refused(files, feature, message, counts):
    with pytest.raises(fs.FormatError, match=rf"part-.\.arrow \(array 'x'\): .*{message}"):
        fs.Dataset(write_parts(table_of(files, **feature), "data", "stream", counts))


def pictures(count, sides=(17, 40), **options):
    files = []
    for at in range(count):
        pixels = RNG.integers(256, size=(*RNG.integers(*sides, 2), 3), dtype="u1")
        Image.fromarray(pixels).save(file := io.BytesIO(), **{"format": ("JPEG", "PNG")[at % 2], **options})
        files.append(file.getvalue())
    return files


def decoded(file, mode="RGB"):
    return np.atleast_3d(Image.open(io.BytesIO(file)).convert(mode)).transpose(2, 0, 1)


@pytest.mark.parametrize("form", [*FORMS, "memory"])
def test_pictures(form):
    files = pictures(30)
    table = table_of(files).append_column("ids", pa.array([[at] * (at % 3) for at in range(30)]))
    source = (
        pa.Table.from_batches(table.to_batches(7))
        if form == "memory"
        else write_parts(table, "data", form, [0, 19, 11])
    )
    data = pickle.loads(pickle.dumps(fs.Dataset(source, stage="stage")))
    assert rows_of(data) == [{**row, "x": decoded(row["x"]["bytes"]).tolist()} for row in table.to_pylist()]
    data = fs.Dataset(source, (fs.Field("x", crop=16), fs.Field("n")))
    seen = [pair for batch in fs.DataLoader(data, 4, shuffle=True, block_size=16) for pair in zip(*batch)]
    assert sorted(int(at) for _, at in seen) == list(range(30))
    for crop, at in seen:
        top, left = (np.array((whole := decoded(files[at])).shape[1:]) - 16) // 2
        assert crop.tolist() == whole[:, top : top + 16, left : left + 16].tolist()


def test_a_pictures_declared_mode():
    files = pictures(2)
    assert rows_of(fs.Dataset(table_of(files, mode="L"), fs.Field("x"))) == [
        decoded(f, "L").tolist() for f in files
    ]
    with pytest.raises(fs.FormatError, match="would convert it to RGBA"):
        fs.Dataset(table_of(files, mode="RGBA"))


@pytest.mark.parametrize("form", ["stream", "parquet"])
@pytest.mark.parametrize("damage", [b"", b"no picture", 100])
def test_a_damaged_picture_is_named(form, damage, capsys):
    files = pictures(6)
    files[5] = files[5][:damage] if damage == 100 else damage
    data = fs.Dataset(write_parts(table_of(files), "data", form, [3, 3]), fs.Field("x"))
    assert data[4].tolist() == decoded(files[4]).tolist()
    with pytest.raises(fs.FormatError, match=r"the picture in row 2 of .*part-1"):
        data[5]
    assert main(["verify", "data"]) == 1
    assert main(["verify", "data/part-0*"]) == main(["inspect", "data"]) == 0
    assert "picture" in capsys.readouterr().out.split("stored as")[1]


def test_pictures_beyond_memory_need_blocks():
    pq.write_table(
        table_of(pictures(4, (99, 100), format="PNG") * 200), "t.parquet", 20, use_dictionary=False
    )
    data = fs.Dataset("t.parquet", (fs.Field("x", crop=8), fs.Field("n")))
    loader = fs.DataLoader(data, 8, shuffle=True, block_size=80, memory="16MiB")
    assert sorted(at for _, batch in loader for at in batch.tolist()) == list(range(800))
    assert loader._per_process._native.loader.decoding()["bytes"] < 1.5 * 800 * 99 * 99 * 3
    with pytest.warns(UserWarning, match="will decode about .* block_size="):
        next(iter(fs.DataLoader(data, 8, shuffle=True, memory="16MiB")))


@pytest.mark.parametrize("form", ["stream", "parquet", "memory"])
def test_rows_that_name_their_pictures(form):
    files = pictures(3, format="PNG")
    for name, file in zip("bac", files):
        Path(f"{name}.png").write_bytes(file)
    table = pa.table(
        {"x": [{"bytes": None, "path": f"{name}.png"} for name in "bac"]},
        table_of(files).select(["x"]).schema,
    )
    source = table if form == "memory" else write_parts(table, "data", form, [2, 1])
    data = pickle.loads(pickle.dumps(fs.Dataset(source, fs.Field("x"))))
    assert rows_of(data) == [decoded(each).tolist() for each in files]


def test_absent_pictures_can_be_filtered_out():
    files = [None, *pictures(3, format="PNG")]
    rows = [each and {"bytes": each, "path": None} for each in files]
    datasets.Dataset.from_dict({"x": rows}, datasets.Features(x=datasets.Image())).save_to_disk(
        "d", num_shards=2
    )
    saved = datasets.load_from_disk("d")
    data = fs.Dataset(saved.select([3, 1, 3]), fs.Field("x"))
    assert rows_of(data) == [decoded(files[at]).tolist() for at in (3, 1, 3)]
    for source in saved, saved.select([2, 0]):
        with pytest.raises(fs.FormatError, match="hold no bytes"):
            fs.Dataset(source)


def test_pictures_in_plain_and_compressed_files():
    files = pictures(2)
    paths = [write(table_of([each]), form, form) for each, form in zip(files, ("file", "lz4"))]
    assert rows_of(fs.Dataset(paths, fs.Field("x"))) == [decoded(each).tolist() for each in files]


def test_pictures_that_are_not_decoded_do_not_pass_for_bytes():
    table = table_of(files := pictures(2, format="TIFF"), _type="Image")
    with pytest.raises(fs.FormatError, match=r"Field\('x.bytes'\)"):
        fs.Dataset(table)
    assert rows_of(fs.Dataset(table, fs.Field("x.bytes"))) == files
