import socket

import pytest

from pytest_cassette_llm.cli import main


@pytest.fixture
def project(project, monkeypatch):
    """A project whose runs may use --block-network, which puts back its own idea of `connect`."""
    import pytest_recording._vcr  # noqa: F401  so that pytester's runs share one vcrpy

    for name in "connect", "connect_ex":
        monkeypatch.setattr(socket.socket, name, getattr(socket.socket, name))
    return project


@pytest.fixture
def cli(capsys):
    """Runs `llm-cassette import`, and gives its exit code and its two outputs."""

    def run(*args):
        capsys.readouterr()
        return main(["import", *map(str, args)]), *capsys.readouterr()

    return run
