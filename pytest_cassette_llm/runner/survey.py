"""Whether a run with no marked test still needs the runner. Light, since every such run asks."""

import pytest


def has_fixture_cassettes(session: pytest.Session) -> bool:
    """A recorded fixture replays for any test, so that no selection of tests makes it go live."""
    if session.config.getini("llm_cassette_dir"):
        from pytest_cassette_llm.runner.settings import settings_of

        bases = {settings_of(session.config).cassette_dir}
    else:
        root, modules = session.config.rootpath, {item.path for item in session.items}
        folders = {folder for module in modules for folder in module.parents}
        bases = {each / "cassettes" for each in folders if each.is_relative_to(root)}
    return any(base and any(base.rglob("*fixture.*.llm.json")) for base in bases)
