"""The accuracy targets, on real traffic that the rates were fitted without."""

import functools

import pytest

from pytest_cassette_llm.cassette.storage import find_cassettes
from pytest_cassette_llm.cli.calibrate import counted_calls_in
from pytest_cassette_llm.tokens._rates import Rates, shipped
from pytest_cassette_llm.tokens._usage_history import UsageHistory


def test_each_project_is_estimated_well_by_the_others(corpus):
    pytest.importorskip("scipy")
    from pytest_cassette_llm.tokens._calibration import Calibration, Score, estimates, samples

    paths = find_cassettes([corpus])
    cassettes = list(map(counted_calls_in, paths))
    usable = samples(cassettes)
    results = []
    for project in {path.parent for path in paths}:
        own = [sample for sample in usable if paths[sample.cassette].parent == project]
        others = [sample for sample in usable if paths[sample.cassette].parent != project]
        rates = Rates(Calibration(cassettes, from_priors=True).fit(others))
        new = functools.partial(UsageHistory, rates)
        results += estimates(new, cassettes, own, whole_only=True)
    # A setting that only one project has is a lower bound there, but few calls may be.
    assert len(results) >= 0.95 * len(usable)

    turns = {False: [], True: []}
    for sample, estimate in results:
        groups = shipped().of(sample.model, sample.prompt.protocol).groups
        is_open = "gpt-oss" in groups
        if {"openai", "claude", "gemini"}.intersection(groups) and not is_open:
            turns[bool(sample.earlier)].append((sample, estimate))
    first, later = Score.of(turns[False]), Score.of(turns[True])
    assert first.median_error <= 0.01
    assert first.near >= 0.94
    assert later.median_error <= 0.01
    assert later.near >= 0.97
