"""This module decides which tests `--llm-record=stale` records afresh."""

from msgspec.structs import replace

from pytest_cassette_llm.cassette.matching.staleness import why_stale
from pytest_cassette_llm.cassette.model import Contents, own_calls
from pytest_cassette_llm.recorder.options import Options


def afresh_if_stale(options: Options, stored: Contents) -> Options:
    """Return the options in mode `all` if stale calls are to be renewed and the test has one.

    All its calls are made again, since the later ones rest on the answers to the earlier ones.
    """
    if not options.renews_stale:
        return options
    playable = [each for each in stored.exchanges if not each.set_aside]
    # A test with no section in a shared file plays the calls of the others.
    calls = own_calls(playable, options.owner) or playable
    if any(why_stale(each, options.max_age) for each in calls):
        return replace(options, mode="all")
    return options
