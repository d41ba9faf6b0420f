"""This build against what 0.1.0 made. A failure here breaks users' scripts or checkpoints."""

import json
import pickle
from pathlib import Path

import pytest

from release import pinned

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _in_release_folder(monkeypatch):
    monkeypatch.chdir(RELEASE)


@pytest.mark.parametrize("part", [pinned.orders, pinned.draws])
def test_batches_are_the_same(part):
    assert dict(part()) == ANSWERS[part.__name__]


@pytest.mark.parametrize("name", ANSWERS["pickles"])
def test_pickles_load_and_behave_the_same(name):
    stored = (RELEASE / f"{name.replace(' ', '-')}.pickle").read_bytes()
    assert pinned.behaviour(name, pickle.loads(stored)) == ANSWERS["pickles"][name]
    again = pickle.loads(pickle.dumps(pickle.loads(stored)))
    assert pinned.behaviour(name, again) == ANSWERS["pickles"][name]


def test_signatures_only_gain_optional_keywords():
    now = dict(pinned.signatures())
    for name, released in ANSWERS["signatures"].items():
        assert name in now
        if released is None:
            continue
        added = [parameter for parameter in now[name] if parameter not in released]
        assert [parameter for parameter in now[name] if parameter in released] == released, name
        assert all(kind == "KEYWORD_ONLY" and "_empty" not in default for _, kind, default in added), name


def test_no_flag_is_lost():
    for command, flags in pinned.flags():
        assert set(flags) >= set(ANSWERS["flags"][command])
