"""Writing, copying, checking and measuring samples of unequal length."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastshard as fs
from fastshard._tools.cli import main
from ragged import corpus, log_normal, numbered, padded, same

F = fs.Field
FIXTURES = Path(__file__).parents[1] / "fixtures"
SOUNDS = [np.random.default_rng(n).random((n, 2), "f4") for n in log_normal(60, 400, mean=4)]
TEXTS = numbered([0, *log_normal(59, 30, mean=2)])


def write(folder, numbers=range(60), **options):
    with fs.Writer(folder, **options) as writer:
        for at in numbers:
            writer.append_sequence(sound=SOUNDS[at], text=TEXTS[at], number=at)


def numbers_in(dataset):
    found = []
    for batch in fs.DataLoader(dataset, 7, batching=fs.Padded()):
        same(batch["sound"], padded([SOUNDS[at] for at in batch["number"]]))
        same(batch["text"], padded([TEXTS[at] for at in batch["number"]]))
        found += batch["number"].tolist()
    return found


@pytest.mark.parametrize("shard_size", [100, 4000, "1GiB"])
def test_what_is_written_reads_back(shard_size, capsys):
    write("set", range(25), shard_size=shard_size, part=(0, 2))
    write("set", range(25, 60), shard_size=shard_size, part=(1, 2))
    dataset = fs.Dataset("set")
    assert numbers_in(dataset) == numbers_in(pickle.loads(pickle.dumps(dataset))) == list(range(60))
    same(fs.Dataset("set", F("text"))[9], TEXTS[9])
    assert main(["verify", "set"]) == main(["inspect", "set"]) == 0
    assert "sequences, end to end" in capsys.readouterr().out


def test_an_only_array_needs_no_name():
    with fs.Writer("set") as writer:
        for text in TEXTS[1:]:
            writer.append_sequence(text)
        writer.append_sequence([])
        with pytest.raises(ValueError, match="append"):
            writer.append(TEXTS[1])
    same(next(iter(fs.DataLoader(fs.Dataset("set"), 60, batching=fs.Joined()))), np.concatenate(TEXTS))


@pytest.mark.parametrize("lengths", [(2, 0, 1), (1, 1, 1)])
def test_a_label_stays_one_however_many_rows_there_are(lengths):
    with fs.Writer("set") as writer:
        for label, length in enumerate(lengths):
            writer.append_sequence(tokens=np.arange(length), label=label)
        with pytest.raises(ValueError, match="'tokens' differs"):
            writer.append_sequence(tokens=1, label=1)
    same(next(iter(fs.DataLoader(fs.Dataset("set"), 3, batching=fs.Padded())))["label"], [0, 1, 2])
    same(fs.Dataset("set", F("label"))[[2, 1]], [2, 1])


def test_the_doctor_reads_them(capsys):
    write("set")
    assert main(["doctor", "set", "--seconds", "0.02"]) == 0
    assert "60 samples of" in capsys.readouterr().out


def test_a_missing_table_is_noticed():
    write("set", shard_size=4000)
    Path("set/shard-00001.text%2Elengths.npy").unlink()
    with pytest.raises((OSError, ValueError), match="00001"):
        fs.Dataset("set")


def test_resharding_shuffles_whole_samples():
    write("set", shard_size=4000)
    assert main(["reshard", "set", "copy", "--shuffle", "--shard-size", "9000"]) == 0
    found = numbers_in(fs.Dataset("copy"))
    assert found != sorted(found) == list(range(60))


@pytest.mark.parametrize("kind", ["ends=ends", "after=tokens:0"])
def test_resharding_divides_rows(kind):
    documents = [np.r_[text, 0].astype("i4") for text in TEXTS]
    np.savez("all.npz", tokens=np.concatenate(documents), ends=np.cumsum(list(map(len, documents))))
    assert main(["reshard", "all.npz", "copy", "--array", "tokens", "--sequences", kind]) == 0
    (batch,) = fs.DataLoader(fs.Dataset("copy"), 60, batching=fs.Padded(), num_workers=0)
    same(batch["tokens"], padded(documents))


def test_resharding_files_of_unequal_length():
    for at, sound in enumerate(SOUNDS[:9]):
        np.save(f"sound{at}.npy", sound)
    assert main(["reshard", "sound*.npy", "copy", "--sample-axis", "none"]) == 0
    same(next(iter(fs.DataLoader(fs.Dataset("copy"), 9, batching=fs.Padded()))), padded(SOUNDS[:9]))


def test_statistics_count_no_padding():
    write("set", shard_size=4000)
    values = np.concatenate(SOUNDS)
    dataset = fs.Dataset("set", F("sound", blank=9))
    for stats in fs.statistics(dataset), fs.statistics(fs.Packed(dataset, 400)):
        same(stats.count, [len(values)] * 2)
        np.testing.assert_allclose([stats.mean, stats.std], [values.mean(0, "f8"), values.std(0, "f8")])
    cut = fs.statistics(fs.Dataset("set", F("text", steps=slice(0, 3))), labels=True)
    assert cut.labels == {token: 1 for text in TEXTS for token in text[:3].tolist()}
    assert main(["stats", "set", "--json", "stats.json"]) == 0
    np.testing.assert_allclose(fs.Statistics.load("stats.json")["sound"].mean, values.mean(0, "f8"))


def test_a_joint_mask_over_files_of_unequal_shape():
    images = [np.random.default_rng(n).random((2, n, 9 - n)) for n in (2, 7, 4)]
    masks = [(image[0] > 0.5).astype("u1") for image in images]
    dataset = fs.Dataset({"image": images, "mask": masks}, sample_axis=None)
    kept = np.concatenate([image[:, mask == 1] for image, mask in zip(images, masks)], 1)
    np.testing.assert_allclose(
        fs.statistics(dataset, nodata={"mask": 0}, joint=True)["image"].mean, kept.mean(1)
    )


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_staged_copies_serve_them(io):
    write("set", shard_size=4000)
    assert main(["stage", "set", "local"]) == 0
    assert numbers_in(fs.Dataset("set", stage="local", io=io)) == list(range(60))


def stored_objects():
    documents = numbered([3, 0, 7, 2, 5])
    dataset = corpus(documents, [F(blank=-1, first=9), fs.Info("valid"), fs.Positions()])
    return {
        "packed": fs.DataLoader(fs.Packed(dataset, 8), 2, shuffle=True, seed=1),
        "budget": fs.DataLoader(dataset, batching=fs.Padded(multiple=2, side="left", budget=12), seed=1),
    }


def test_stored_shards_and_pickles_open():
    dataset = fs.Dataset(FIXTURES / "manifest-v2")
    assert json.loads((FIXTURES / "manifest-v2/shard.manifest.json").read_text())["version"] == 2
    assert numbers_in(dataset) == [0, 1, 2]
    stored = pickle.loads((FIXTURES / "sequences.pickle").read_bytes())
    for name, loader in stored_objects().items():
        assert str(list(stored[name])) == str(list(loader))
