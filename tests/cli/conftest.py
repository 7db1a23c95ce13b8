import json
from typing import NamedTuple

import pytest

from pytest_cassette_llm.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*args):
        capsys.readouterr()
        try:
            code = main(list(map(str, args)))
        except SystemExit as stop:
            code = stop.code
        return Ran(code, *capsys.readouterr())

    return run
