"""inspect, verify, stats, preview and stage, and what all commands share."""

import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastshard as fs
from fastshard import _native
from fastshard._tools.cli import main
from npy_forms import LFS_POINTER, sample

IMAGES = sample((10, 2, 8, 8), "f4")
MASKS = (IMAGES[:, 0] > 0).astype(np.uint8)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command beside a written set called `set`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    with fs.Writer("set", shard_size=4 * 576) as writer:
        writer.append(image=IMAGES, mask=MASKS, label=np.arange(10, dtype=np.int8) % 2)

    def run(line, status=0):
        try:
            assert main(line.split()) == status
        except SystemExit as exit:
            assert exit.code == status  # noqa: PT017
        out, err = capsys.readouterr()
        return json.loads(out) if line.endswith("--json") else out + err

    return run


def flip_byte(path, offset):
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 1
    Path(path).write_bytes(content)


def test_inspect(run):
    report = run("inspect set --json")
    assert [(a["name"], a["dtype"], a["row_shape"], a["rows"], a["files"]) for a in report["arrays"]] == [
        ("image", "float32", [2, 8, 8], 10, 4),
        ("mask", "uint8", [8, 8], 10, 4),
        ("label", "int8", [], 10, 4),
    ]
    assert "1 to 3" in run("inspect x=set/*.image.npy y=set/*.mask.npy")
    assert "equal totals" in run("inspect x=set/*.image.npy y=set/*0.mask.npy", 1)


def test_inspect_lists_every_odd_file(run):
    os.mkdir("year=2020")
    forms = [
        IMAGES,
        IMAGES.astype(">f4"),
        np.asfortranarray(IMAGES),
        np.array([]),
        IMAGES[:, :1],
        np.float32(1),
    ]
    for n, array in enumerate(forms):
        np.save(f"year=2020/{n}.npy", array)
    Path("year=2020/6\x1b[2J.npy").write_bytes(LFS_POINTER)
    report = run("inspect year=2020 --json", 1)
    assert report["arrays"][0]["rows"] == 30
    findings = report["notes"] + report["problems"]
    for n, cause in enumerate(["big-endian", "Fortran", "no rows", "(1, 8, 8)", "scalar", "LFS"], 1):
        assert any(f"2020/{n}" in finding and cause in finding for finding in findings)
    assert "\x1b" not in run("inspect year=2020", 1)


def test_verify_finds_each_kind_of_damage(run):
    assert "OK: 12 file(s), 12 checked by checksum" in run("verify set")
    flip_byte("set/shard-00000.image.npy", -1)
    run("verify set --quick")
    os.truncate("set/shard-00001.image.npy", 200)
    os.unlink("set/shard-00002.image.npy")
    np.save("set/shard-00000.mask.npy", MASKS[:3].view(np.int8))
    problems = run("verify set --json", 1)["problems"]
    for file, cause in [
        ("0.image", "checksum"),
        ("1.image", "truncated"),
        ("2.image", "missing"),
        ("0.mask", "header"),
    ]:
        assert any(f"{file}.npy" in problem and cause in problem for problem in problems)


def test_verify_without_a_manifest(run):
    np.save("a.npy", IMAGES)
    np.savez("b.npz", x=IMAGES)
    assert "1 checked by checksum and 1 by size only" in run("verify a.npy b.npz")
    flip_byte("b.npz", 1000)
    assert "b.npz: Bad CRC" in run("verify a.npy b.npz", 1)


def test_verify_repairs_an_interrupted_publication(run, monkeypatch):
    rename = os.rename
    writer = fs.Writer("set", overwrite=True)
    writer.append([5, 6])
    with monkeypatch.context() as patch:
        patch.setattr(
            os, "rename", lambda old, new: rename(old, "absent/x" if new.endswith(".json") else new)
        )
        with pytest.raises(OSError, match="manifest"):
            writer.close()
    assert "--repair" in run("verify set", 1)
    assert "repaired" in run("verify set --repair")
    assert np.load("set/shard-00000.npy").tolist() == [5, 6]


def test_the_checksum_is_zlibs():
    data = np.random.default_rng(0).bytes(5000)
    for size in [*range(200), 4096, 4999]:
        assert _native.crc32(memoryview(data)[1 : 1 + size], size) == zlib.crc32(data[1 : 1 + size], size)


def test_stats(run):
    assert "label  count  share" in run("stats set --labels --nodata mask=0 --json stats.json")
    stats = fs.Statistics.load("stats.json")
    np.testing.assert_allclose(stats["image"].std, IMAGES.std(axis=(0, 2, 3), dtype=float))
    assert (stats["mask"].labels, stats["label"].labels) == ({1: MASKS.sum()}, {0: 5, 1: 5})
    assert len(run("stats set --array image --layout image=HWC --json")["fields"]["image"]["mean"]) == 8
    IMAGES.tofile("raw.bin")
    raw = run("stats raw.bin --raw-dtype float32 --raw-shape 2,8,8 --json")
    assert raw["fields"]["0"]["max"] == IMAGES.max(axis=(0, 2, 3)).tolist()
    np.save("photos.npy", np.zeros((1, 8, 8, 3)))
    assert "--layout HWC" in run("stats photos.npy")


def test_preview_turns_images_and_masks_together(run):
    report = run("preview set -n 5 -o sheet.png --json")
    assert len(report["lines"]) == 6
    sheet = np.asarray(Image.open("sheet.png"))
    tiles = sheet[4:, 4:, 0].reshape(6, 132, 5, 132)[:, :128:16, :, :128:16].transpose(0, 2, 1, 3)
    assert np.array_equal(tiles[4], MASKS[report["samples"]] * 255)
    assert not np.array_equal(tiles[5], tiles[4])
    for images, masks in ((tiles[0], tiles[4]), (tiles[1], tiles[5])):
        assert images[masks > 0].min() >= images[masks == 0].max()


def test_preview_draws_warps_value_transforms_and_jitter(run):
    run("preview set -n 5 --array mask --field remap={1:0,0:1} --random rotate=90,90 --json")
    sheet = np.asarray(Image.open("preview.png"))
    stored, turned = sheet[4:, 4:, 0].reshape(2, 132, 5, 132)[:, :128:16, :, :128:16].transpose(0, 2, 1, 3)
    assert np.array_equal(turned, np.rot90(stored, 1, (1, 2)))
    report = run("preview set --field image:clip=0,1 --field take={W:slice(4)} --random blur=1,1 --json")
    assert report["lines"][0].endswith("0 to 1")
    assert report["augment"] == "blur=1,1"
    for wrong in "--random spin=3", "--random scale=2", "--field nope:log=db", "--field clip=1;2":
        assert wrong.split()[0] in run(f"preview set {wrong}", 2)


def test_preview_of_photos_and_of_tables(run):
    photo = sample((1, 64, 128, 3), "u1")
    np.save("photo.npy", photo)
    assert "flips" in run("preview photo.npy --layout HWC")
    assert np.array_equal(np.asarray(Image.open("preview.png"))[4:68, 4:132], photo[0])
    assert "no H and W" in run("preview set --array label", 1)


def test_stage(run, monkeypatch):
    first, second = run("stage set cache --json"), run("stage set cache --json")
    assert (first["staged_files"], first["copied_bytes"]) == (12, first["staged_bytes"])
    assert (second["staged_files"], second["copied_bytes"]) == (12, 0)
    assert run("stage set some --array mask --json")["staged_files"] == 4
    monkeypatch.setenv("FASTSHARD_STAGE_LIMIT", "2KiB")
    assert "error" in run("stage set small", 1)


def test_mistakes_get_one_line_and_lose_nothing(run):
    shard = "set/shard-00000.image.npy"
    for line, status, message in [
        ("inspect absent", 1, "absent: No such file"),
        ("stats set --array nope", 1, "'nope'"),
        ("stats set --nodata lots", 2, "--nodata"),
        ("stats a=set set", 2, "name every SOURCE"),
        (f"inspect --json {shard} set", 2, "overwrite"),
        ("inspect set --json set/shard.manifest.json", 2, "overwrite"),
        (f"preview set -o {shard}", 2, "overwrite"),
        ("inspect set --raw-dtype (2,", 1, "raw_dtype"),
        ("inspect set --raw-dtype u1 --raw-shape 0", 2, "--raw-shape"),
        ("inspect set --raw-dtype u1 --raw-offset far", 2, "--raw-offset"),
        ("reshard set set", 1, "exists"),
        ("reshard set out --dtype text", 2, "--dtype"),
        ("reshard set out --seed 1", 2, "--shuffle"),
    ]:
        (output,) = run(line, status).splitlines()
        assert message in output
    run("verify set")
    assert "reshard" in run("", 2)
    assert "invalid choice" in run("nope", 2)
    assert fs.__version__ in run("--version")
    for command in ("inspect", "verify", "stats", "preview", "reshard", "stage"):
        assert "SOURCE" in run(f"{command} --help")


@pytest.mark.parametrize("nodata", ["-3.4028235e+38", "-inf", "-1e3", "-.5"])
def test_negative_nodata(run, nodata):
    np.save("a.npy", np.float32([1, float(nodata), 3]))
    assert run(f"stats a.npy --nodata {nodata} --json")["fields"]["0"]["mean"] == [2]


def test_home_is_expanded_in_every_path(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run("preview x=~/set/*.image.npy --output=~/p.png --json=~/p.json")
    run("reshard ~/set ~/out --scratch=~/scratch")
    run("stage ~/out ~/cache")
    assert sorted(os.listdir()) == ["cache", "out", "p.json", "p.png", "scratch", "set"]


def test_closed_streams_give_no_traceback(run):
    reader, unread = os.pipe()
    os.close(reader)
    for line, status in [
        ("reshard set out <&- >&- 2>&-", 0),
        ("inspect set >/dev/full", 1),
        ("inspect set >&0", 141),
        ("inspect absent 2>&0", 1),
        ("--help >&0", 0 if sys.version_info >= (3, 11) else 141),  # Since then argparse hides the error.
    ]:
        command = ["sh", "-c", f'"$0" -m fastshard {line}', sys.executable]
        done = subprocess.run(command, stdin=unread, capture_output=True, text=True)
        assert (done.returncode, "Error" in done.stderr) == (status, False), line
    os.close(unread)
    run("verify out")


def test_no_command_imports_torch(run):
    script = """if True:
        import runpy, sys
        for line in ("inspect set", "verify set", "stats set", "preview set", "stage set c", "reshard set o"):
            sys.argv[1:] = line.split()
            try:
                runpy.run_module("fastshard", run_name="__main__")
            except SystemExit as exit:
                assert exit.code == 0
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
