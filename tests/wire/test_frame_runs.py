"""Finding the frames in a row that differ only in some values."""

from hypothesis import given
from hypothesis import strategies as st

from pytest_cassette_llm.wire.frame_runs import cut, runs_of

_values = st.sampled_from(['"a"', '"b"', '"\\""', '"', "1", "-2.5", "null", ""])
_frames = st.builds('data: {{"x":{},"y":{}{}}}\n\n'.format, _values, _values, st.text(" "))


@given(st.lists(_frames, max_size=12))
def test_the_runs_hold_every_frame_in_order(frames):
    rebuilt = []
    for run in runs_of(frames):
        for number in range(run.length):
            pieces = [run.column(place)[number] for place in range(len(run.first))]
            rebuilt.append("".join(pieces))
    assert rebuilt == frames


def test_a_value_that_starts_to_vary_late_stays_in_the_run():
    [run] = runs_of(['["a",1]', '["b",1]', '["c",1]', '["d",22]', '["e",3]'])
    assert list(run.columns.values()) == [[f'"{c}"' for c in "abcde"], ["1", "1", "1", "22", "3"]]


def test_another_kind_of_value_or_one_that_may_not_vary_starts_a_run():
    frames = ['["a",1]', '["b",1]', '["b",2]', '["c",2]', "[3,2]"]
    runs = runs_of(frames, lambda pieces, place: place == 1)
    assert [run.first for run in runs] == [cut(frame) for frame in frames[::2]]
