"""This build against what each release made. A failure here breaks users' scripts or checkpoints."""

import json
import pickle
from pathlib import Path

import pytest

import fastshard as fs
from release import features, pinned, routes, stored

RELEASES = ("0.1.0", "0.2.0", "0.3.0")
FOLDERS = {each: Path(__file__).parents[1] / "fixtures" / f"release-{each}" for each in RELEASES}
ANSWERS = {release: json.loads((folder / "answers.json").read_text()) for release, folder in FOLDERS.items()}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def unpickled(name):
    return pickle.loads(Path(f"{name.replace(' ', '-')}.pickle").read_bytes())


@pytest.mark.parametrize("part", [pinned.orders, pinned.draws])
def test_batches_are_the_same(part, monkeypatch):
    monkeypatch.chdir(FOLDERS["0.1.0"])
    assert dict(part()) == ANSWERS["0.1.0"][part.__name__]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("io", "threads"), [("mmap", 1), ("pread", 3)])
def test_every_route_gives_the_same_bytes(io, threads, tmp_path):
    assert dict(routes.digests(tmp_path, io, num_workers=threads)) == ANSWERS["0.2.0"]["routes"]


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in FOLDERS for name in ANSWERS[release]["pickles"]]
)
def test_pickles_load_and_behave_the_same(release, name, monkeypatch):
    monkeypatch.chdir(FOLDERS[release])
    assert pinned.behaviour(name, unpickled(name)) == ANSWERS[release]["pickles"][name]
    again = pickle.loads(pickle.dumps(unpickled(name)))
    assert pinned.behaviour(name, again) == ANSWERS[release]["pickles"][name]


@pytest.mark.parametrize("name", stored.RESUMABLE)
def test_states_resume_the_same(name, monkeypatch):
    monkeypatch.chdir(FOLDERS["0.2.0"])
    state, answer = ANSWERS["0.2.0"]["states"][name]
    assert stored.rest(stored.RESUMABLE[name], state) == answer


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("name", features.CASES)
def test_each_feature_gives_the_same_batches(name, monkeypatch):
    monkeypatch.chdir(FOLDERS["0.3.0"])
    assert pinned.behaviour(name, features.loader(name)) == ANSWERS["0.3.0"]["pickles"][name]


@pytest.mark.filterwarnings("error:The data now reads", "error:The data has changed")
@pytest.mark.parametrize("name", features.CASES)
def test_each_feature_is_described_and_resumes_the_same(name, monkeypatch):
    monkeypatch.chdir(FOLDERS["0.3.0"])
    assert features.description(name) == ANSWERS["0.3.0"]["descriptions"][name]
    state, answer = ANSWERS["0.3.0"]["states"][name]
    assert features.rest(name, state) == answer


def test_large_budgets_and_packs_keep_their_order():
    assert dict(features.orders()) == ANSWERS["0.3.0"]["orders"]


@pytest.mark.parametrize("release", FOLDERS)
def test_signatures_only_gain_defaults_and_optional_parameters(release):
    now = dict(pinned.signatures())
    for name, released in ANSWERS[release]["signatures"].items():
        assert name in now
        if released is None:
            continue
        left = {parameter[0]: parameter for parameter in now[name]}
        for place, (argument, kind, default) in enumerate(released):
            own = left.pop(argument)
            assert own[1] == kind, name
            assert own[2] == default or "_empty" in default, name
            assert kind == "KEYWORD_ONLY" or now[name][place] == own, name
        assert all("_empty" not in default for *_, default in left.values()), name


def test_no_flag_is_lost():
    for command, flags in pinned.flags():
        for answers in ANSWERS.values():
            assert set(flags) >= set(answers["flags"][command])


def test_a_pickle_of_data_that_is_now_turned(monkeypatch):
    monkeypatch.chdir(FOLDERS["0.2.0"])
    name, released = "reversed latitude", ANSWERS["0.2.0"]["corrected pickles"]["reversed latitude"]
    corrected = pinned.behaviour(name, stored.weather("weather_2", "reversed"))
    assert pinned.behaviour(name, unpickled(name)) == corrected != released
    assert pinned.behaviour(name, stored.weather("weather_2", "reversed", as_stored="grid")) == released


def test_a_pickle_of_data_that_is_now_refused(monkeypatch):
    monkeypatch.chdir(FOLDERS["0.2.0"])
    with pytest.raises(fs.FormatError, match="gap"):
        stored.weather("gap")
    with pytest.warns(UserWarning, match="gap.*as_stored='time'"):
        again = pickle.loads(pickle.dumps(unpickled("gap")))
    assert pinned.behaviour("gap", again) == ANSWERS["0.2.0"]["corrected pickles"]["gap"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_state_of_data_that_now_reads_differently_says_so(monkeypatch):
    monkeypatch.chdir(FOLDERS["0.2.0"])
    state, answer = ANSWERS["0.2.0"]["corrected states"]["reversed latitude"]
    with pytest.warns(UserWarning, match="reads differently.*'t' is turned.*as_stored"):
        assert stored.rest(stored.CORRECTED["reversed latitude"], state) != answer
    as_before = stored.weather("weather_2", "reversed", as_stored=True)
    assert stored.rest(lambda: fs.DataLoader(as_before, 1, seed=5), state) == answer
