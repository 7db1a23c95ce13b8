"""A cassette that two branches recorded, with git's conflict markers in it."""

import difflib

import pytest

from pytest_cassette_llm.cassette.conflicts import both_sides
from pytest_cassette_llm.cassette.model import Contents, Exchange, Request, Response
from pytest_cassette_llm.cassette.storage import write_file


def conflict(ours, theirs, base=""):
    ours, theirs = ours.splitlines(True), theirs.splitlines(True)
    lines = []
    for change, a, b, c, d in difflib.SequenceMatcher(None, ours, theirs).get_opcodes():
        hunk = ["<<<<<<< HEAD\n", *ours[a:b], base, "=======\n", *theirs[c:d], ">>>>>>> other\n"]
        lines += ours[a:b] if change == "equal" else hunk
    return "".join(lines)


@pytest.mark.parametrize("name", ["", "'shared'"])
def test_recording_takes_the_answers_of_both_sides(project, name):
    source = f"@pytest.mark.llm_cassette({name})\ndef test_it(): ask('{{}}'); ask('{{}}')"
    sides = []
    for questions in ("a", "b"), ("c", "d"):
        project.tests(source.format(*questions))
        project.record()
        [path] = project.path.rglob("*.llm.json")
        sides.append(path.read_text("utf-8"))
    path.write_text(conflict(*sides), "utf-8")
    project.tests(source.format("c", "b"))
    project.record().assert_outcomes(passed=1)
    assert len(project.server.seen) == 4
    result = project.run("--llm-unused=fail")
    assert (result.ret, result.parseoutcomes()) == (0, {"passed": 1})


@pytest.fixture
def sides_of(tmp_path):
    """Give the answers on each side, after an edit of a file in which the second call conflicts."""
    path, texts = tmp_path / "a.llm.json", []
    for last in "ours", "theirs":
        calls = [
            Exchange(Request("GET", f"https://a.example/{word}"), Response(200, {}, (answer,)))
            for word, answer in [("first", b"same"), ("second", last.encode())]
        ]
        write_file(path, Contents(calls))
        texts.append(path.read_text("utf-8"))

    def read(old="", new="", base=""):
        path.write_bytes(conflict(*texts, base).replace(old, new).encode())
        sides = both_sides(path)
        return sides and [[call.response.content for call in side] for side in sides]

    return read


def test_the_sides_are_read_in_any_style(sides_of):
    whole = [[b"same", b"ours"], [b"same", b"theirs"]]
    assert sides_of() == sides_of("\n", "\r\n", base="||||||| base\nolder\n") == whole


def test_a_call_that_git_has_mixed_is_left_out(sides_of):
    assert sides_of("/second", "/another") == [[b"same"], [b"same"]]


def test_a_hand_edit_or_a_broken_marker_is_left_to_the_user(sides_of):
    assert sides_of("same", "edited") is None
    assert sides_of("=======\n", "") is None
