"""One cassette, used from several places at once."""

import time

import filelock
import pytest

from pytest_cassette_llm import Cassette, CassetteError
from pytest_cassette_llm.cassette.storage import locked
from tests.support.calls import exchange, save
from tests.support.platforms import needs_windows


def answer_in(path):
    return Cassette.load(path).calls[0].text


def test_a_save_outlasts_a_reader(tmp_path, monkeypatch):
    path = save(tmp_path / "it.llm.json", exchange(answer="old"))
    with path.open("rb") as reader:
        monkeypatch.setattr(time, "sleep", lambda _: reader.close())
        save(path, exchange(answer="new"))
    assert answer_in(path) == "new"


@needs_windows
def test_a_reader_that_stays_fails_the_save_and_nothing_is_lost(tmp_path, monkeypatch):
    path = save(tmp_path / "it.llm.json", exchange(answer="old"))
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with path.open("rb"), pytest.raises(CassetteError, match="What was there is unchanged"):
        save(path, exchange(answer="new"))
    assert (answer_in(path), list(tmp_path.iterdir())) == ("old", [path])


@needs_windows
def test_two_spellings_of_a_path_share_a_lock(tmp_path):
    with locked(tmp_path / "new" / "it.llm.json"), pytest.raises(filelock.Timeout):
        locked(tmp_path / "NEW" / "IT.llm.json").acquire(blocking=False)
