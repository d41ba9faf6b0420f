"""Tables in a store give the batches of the same files on disk."""

import io
import pickle

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import fastshard as fs
from table_files import lists_of, plain, rows_of, write, write_parts

pytestmark = pytest.mark.filterwarnings("ignore:This shuffle asks")
TABLE = pa.table(
    {
        "x": lists_of(np.arange(360, dtype="f4").reshape(60, 6)),
        "ids": [[at] * (at % 4) for at in range(60)],
        "flag": np.arange(60) % 3 == 0,
        "text": pa.array([str(at % 7) for at in range(60)]).dictionary_encode(),
    }
)


@pytest.mark.parametrize("form", ["stream", "lz4", "parquet"])
def test_tables(bucket, form, tmp_path):
    local = fs.Dataset(write_parts(TABLE, bucket / "table", form, [25, 35]))
    remote = fs.Dataset("s3://bucket/table", storage_options=bucket.options, stage=tmp_path / "stage")
    assert rows_of(pickle.loads(pickle.dumps(remote))) == TABLE.to_pylist()
    options = {"shuffle": True, "seed": 0, "block_size": 16, "batching": fs.Padded()}
    assert plain(list(fs.DataLoader(remote, 8, **options))) == plain(list(fs.DataLoader(local, 8, **options)))


@pytest.mark.parametrize("form", ["stream", "parquet"])
def test_a_narrow_column_fetches_little(bucket, quiet_server, form):
    wide = lists_of(np.random.default_rng(0).random((16, 2**17)), fixed=True)
    write(pa.table({"wide": wide, "n": range(16)}), bucket / "t", form, sizes=[4])
    loader = fs.DataLoader(fs.Dataset("s3://bucket/t.*", fs.Field("n"), storage_options=bucket.options), 16)
    assert plain(list(loader)) == [list(range(16))]
    assert (
        sum(each.range[1] - each.range[0] for each in quiet_server.requests if each.range) < wide.nbytes / 4
    )


@pytest.mark.parametrize("form", ["stream", "parquet"])
def test_pictures(bucket, form):
    pixels, files = np.random.default_rng(0).integers(256, size=(12, 5, 6, 3), dtype="u1"), []
    for each in pixels:
        Image.fromarray(each).save(file := io.BytesIO(), "PNG")
        files.append({"bytes": file.getvalue(), "path": None})
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    write_parts(pa.table({"x": pa.array(files, kind)}), bucket / "table", form, [8, 4])
    (batch,) = fs.DataLoader(fs.Dataset("s3://bucket/table", fs.Field(), storage_options=bucket.options), 12)
    assert batch.tolist() == pixels.transpose(0, 3, 1, 2).tolist()
