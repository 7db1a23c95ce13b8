"""Write a cassette file in the current format. Code outside this folder never names a version."""

from pytest_cassette_llm.cassette.formats.v1_writer import digest_of, dumps

__all__ = ["digest_of", "dumps"]
