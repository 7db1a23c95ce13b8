"""Write a cassette file in the current format. Code outside this folder never names a version."""

from pytest_cassette_llm.cassette.formats.digest import digest_of
from pytest_cassette_llm.cassette.formats.v2_writer import dumps

__all__ = ["digest_of", "dumps"]
