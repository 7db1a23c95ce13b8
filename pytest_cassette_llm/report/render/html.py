"""A report as one HTML page that needs no other file and no network."""

import base64
import hashlib
import json
from importlib import resources
from string import Template

from pytest_cassette_llm.report.model import Report


def page(report: Report) -> str:
    assets = resources.files(__package__) / "assets"
    style, frame, *scripts = (
        (assets / name).read_text(encoding="utf-8")
        for name in ("page.css", "page.html", "shared.js", "plots.js", "transcript.js", "page.js")
    )
    script = "\n".join(scripts)
    # With no `<` in it, nothing in the data can end its element.
    data = json.dumps(report, separators=(",", ":")).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    return Template(frame).substitute(policy=policy, style=style, script=script, data=data)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
