"""Pictures as members of archives, against Pillow and torchvision."""

import io
import pickle

import numpy as np
import pytest
import torchvision
from PIL import Image

import fastshard as fs
from archived import pack, pack_folder, whole
from fastshard._tools.cli import main
from stored_arrays import assert_equal


def picture(number, form="JPEG", mode="RGB"):
    pixels = np.random.default_rng(number).integers(256, size=(24 + number % 5, 30, 3), dtype="u1")
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), form)
    return file.getvalue()


def by_pillow(data):
    return np.atleast_3d(Image.open(io.BytesIO(data))).transpose(2, 0, 1)


@pytest.mark.parametrize("kind", ["pax", "stored", "mixed"])
def test_shards_of_pictures_masks_and_labels(tmp_path, kind, capsys):
    samples = [
        {"jpg": picture(n), "seg.png": picture(n, "PNG", "L"), "cls": b"%d" % (n * 7)} for n in range(12)
    ]
    for first in (0, 6):
        own = {f"{n:02}.{field}": data for n in range(first, first + 6) for field, data in samples[n].items()}
        pattern = f"{tmp_path}/*{pack(tmp_path / str(first), own, kind)[-4:]}"
    named = {field: f"{pattern}/*.{field}" for field in samples[0]}
    for dataset in (
        fs.Dataset(pattern),
        pickle.loads(pickle.dumps(fs.Dataset(named, stage=tmp_path / "stage"))),
    ):
        numbers = []
        for found in fs.DataLoader(dataset, None, shuffle=True):
            numbers.append(n := int(found["cls"]) // 7)
            for field in ("jpg", "seg.png"):
                assert_equal(found[field].numpy(), by_pillow(samples[n][field]))
        assert numbers != sorted(numbers) == list(range(12))
    assert main(["inspect", pattern]) == main(["verify", pattern]) == 0, capsys.readouterr()


@pytest.mark.parametrize("pattern", ["train", "train/**", "train/*/**/*.png"])
def test_folders_in_a_zip_are_classes(tmp_path, pattern):
    for n, name in enumerate(["ant/1", "ant/old/2", "bee/3", "wasp/4"]):
        (path := tmp_path / "loose" / "train" / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(n, "PNG"))
    path = pack_folder(tmp_path / "loose", tmp_path / "all", "stored")
    theirs = torchvision.datasets.ImageFolder(tmp_path / "loose" / "train")
    ours = fs.Dataset(f"{path}/{pattern}", (fs.Field(crop=8), fs.Info("folder")))
    assert ours.classes == theirs.classes
    assert whole(ours)[1].tolist() == theirs.targets


def test_a_tar_for_each_class_and_a_bad_member(tmp_path):
    for name in ("n01", "n02"):
        pack(
            tmp_path / name,
            {f"{name}_1.JPEG": picture(1), f"{name}_2.JPEG": picture(2)[: None if name == "n01" else 50]},
        )
    dataset = fs.Dataset(tmp_path, (fs.Field(crop=8), fs.Info("folder")))
    assert dataset.classes == ["n01", "n02"]
    assert [int(dataset[n][1]) for n in range(3)] == [0, 0, 1]
    with pytest.raises(fs.FormatError, match=r"n02.tar/n02_2.JPEG"):
        dataset[3]
