import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

INDEX = "https://packages.test"
PYTHON = sys.executable
WHEEL = ["--target", "got", "--index-url", f"{INDEX}/simple", "toy"]
# Each command, and a file that it brings.
TOOLS = {
    "git": (["git", "clone", f"{INDEX}/toy.git", "got"], "got/toy.py"),
    "pip": ([PYTHON, "-m", "pip", "--isolated", "install", *WHEEL], "got/toy.py"),
    "pip-that-cannot-join": (
        [
            PYTHON,
            "-S",
            os.path.dirname(pytest.__path__[0]) + "/pip",
            "--isolated",
            "install",
            *WHEEL,
        ],
        "got/toy.py",
    ),
    "uv": ([PYTHON, "-m", "uv", "--no-config", "pip", "install", *WHEEL], "got/toy.py"),
    "npm": (
        ["npm", "install", "--no-audit", "--prefix", "got", f"{INDEX}/toy.tgz"],
        "got/node_modules/toy/package.json",
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_fetches_for_real(llm_cassette, tmp_path, tool):
    command, brought = TOOLS[tool]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / brought).exists()
    assert llm_cassette.calls == []


def test_a_browser_opens_a_page_on_loopback(llm_cassette, tmp_path):
    ask = "fetch('https://api.provider.test/v1/models', {mode: 'no-cors'})"
    tell = "document.body.append(reached)"
    script = f"{ask}.then(() => 'sent', () => 'refused').then(reached => {tell})"
    Path(tmp_path, "index.html").write_text(f'<button onclick="{script}">Ask</button>')
    pages = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), pages) as app,
        sync_playwright() as driver,
    ):
        threading.Thread(target=app.serve_forever, daemon=True).start()
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(ignore_https_errors=True)
        page.goto(f"http://localhost:{app.server_port}/")
        page.click("button")
        page.wait_for_selector("text=/sent|refused/")
        assert page.inner_text("body").endswith("refused")
        app.shutdown()
