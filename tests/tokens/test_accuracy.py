"""The accuracy targets, on real traffic that the rates were fitted without."""

import pytest

from pytest_cassette_llm.cassette.storage import find_cassettes
from pytest_cassette_llm.cli.calibrate import counted_calls_in
from pytest_cassette_llm.tokens._calibration import Score, samples
from pytest_cassette_llm.tokens._rates import shipped


def test_each_project_is_estimated_well_by_the_others(corpus):
    pytest.importorskip("scipy")
    from pytest_cassette_llm.tokens._calibration import Calibration

    paths = find_cassettes([corpus])
    recordings = list(map(counted_calls_in, paths))
    usable = samples(recordings)
    projects = [paths[sample.cassette].parent for sample in usable]
    turns = {False: [], True: []}
    for sample, estimate in Calibration(recordings, from_priors=True).held_out(usable, projects):
        groups = shipped().of(sample.model, sample.prompt.protocol).groups
        is_open = "gpt-oss" in groups
        if {"openai", "claude", "gemini"}.intersection(groups) and not is_open:
            turns[bool(sample.earlier)].append((sample, estimate))
    first, later = Score.of(turns[False]), Score.of(turns[True])
    assert first.median_error <= 0.01
    assert first.near >= 0.94
    assert later.median_error <= 0.01
    assert later.near >= 0.97
