"""This module renders a report as one HTML page that needs no other file and no network."""

import base64
import hashlib
import json
from importlib import resources
from string import Template

from pytest_cassette_llm.report.schema import Report

# The scripts are joined in this order and share one scope. The last one draws the page.
_SCRIPTS = (
    "elements.js",
    "data.js",
    "figures.js",
    "address.js",
    "search.js",
    "columns.js",
    "totals.js",
    "call.js",
    "transcript.js",
    "tests.js",
    "axes.js",
    "picking.js",
    "plots.js",
    "page.js",
)


def page(report: Report) -> str:
    """Return the page, with its style, its scripts and the report's data inside it."""
    style = _read_asset("page.css")
    script = "\n".join(_read_asset(name) for name in _SCRIPTS)
    # With no `<` in it, nothing in the data can end its element.
    data = json.dumps(report, separators=(",", ":")).replace("<", "\\u003c")
    # The browser runs only this style and this script, and fetches nothing.
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    template = Template(_read_asset("page.html"))
    return template.substitute(policy=policy, style=style, script=script, data=data)


def _read_asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """Return the source by which a Content-Security-Policy allows exactly this inline text."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
