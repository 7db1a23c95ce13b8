"""Run other projects' own tests with and without a cassette, and list those whose result differs.

    python benchmarks/harmless.py FOLDER [--every N] [SUITE...]

FOLDER holds the unpacked sdists of aiohttp, anyio, starlette, uvicorn, httpx, requests and
sentry-sdk. Install the same releases from wheels, with what their tests need:

    a2wsgi asttokens backports.zstd blockbuster brotli chardet coverage executing freezegun h2
    httptools httpx2 hypothesis isal itsdangerous jinja2 jsonschema psutil pysocks pytest-asyncio
    pytest-forked pytest-httpbin pytest-localserver pytest-mock pytest-timeout python-multipart
    pyyaml socksio trio trustme truststore uvloop websockets wsproto zlib-ng zstandard

Each run is in a network namespace that has only loopback, so this needs Linux. A test that names
another host is left out, since a request to one belongs in a cassette. A test that differs is run
again both ways, and is counted only if it differs again. The exit status is 1 if any does.
"""

import argparse
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

# For each suite: the plugins that it needs, and its tests that use sockets, threads or tasks.
SUITES = {
    "aiohttp": (
        "pytest_mock",
        "test_client_functional.py test_client_ws_functional.py test_web_functional.py",
    ),
    "anyio": (
        "anyio pytest_mock",
        "test_from_thread.py test_to_thread.py test_taskgroups.py test_subprocesses.py"
        " test_to_process.py test_eventloop.py streams/test_tls.py",
    ),
    "starlette": (
        "anyio",
        "test_testclient.py test_concurrency.py test_background.py test_requests.py"
        " test_responses.py test_websockets.py middleware/test_base.py",
    ),
    "uvicorn": (
        "anyio pytest_mock",
        "test_main.py test_ssl.py test_server.py test_default_headers.py test_lifespan.py"
        " middleware/test_logging.py protocols/test_websocket.py",
    ),
    "httpx": ("anyio", "client test_api.py test_asgi.py test_config.py test_wsgi.py"),
    "requests": ("pytest_httpbin.plugin", "test_requests.py test_lowlevel.py test_testserver.py"),
    "sentry_sdk": (
        "pytest_asyncio.plugin pytest_forked pytest_localserver.plugin",
        "integrations/threading integrations/asyncio integrations/stdlib/test_subprocess.py"
        " test_transport.py",
    ),
}
ANOTHER_HOST = re.compile(
    r"(?:http|ws)s?://(?!localhost\b|127\.|\[::1\]|testserver\b|[{%\"'])|TARPIT|non-resolvable"
    r"|example\.(?:com|org)|httpbin\.org"
)
results = {}


def pytest_collection_modifyitems(items):
    """This file is also a plugin of each run, which picks the tests and keeps their results."""
    every, only = json.loads(os.environ["HARMLESS_CHOICE"])

    def is_chosen(item):
        if only:
            return item.nodeid in only
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        text = repr(parameters) + inspect.getsource(item.function)
        if item.get_closest_marker("network") or ANOTHER_HOST.search(text):
            return False
        return zlib.crc32(item.nodeid.encode()) % every == 0

    items[:] = filter(is_chosen, items)


def pytest_runtest_logreport(report):
    if results.get(report.nodeid, "passed") == "passed":
        results[report.nodeid] = report.outcome


def pytest_sessionfinish():
    Path(os.environ["HARMLESS_RESULTS"]).write_text(json.dumps(results))


def run(project, suite, choice, *, cassette):
    """Return each test's result, and pytest's output."""
    plugins, paths = SUITES[suite]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-o", "addopts=", "--timeout=60"]
    for plugin in *plugins.split(), "timeout", "harmless", "no:cacheprovider":
        command += ["-p", plugin]
    if cassette:
        command += ["-p", "llm_cassette", "-o", "usefixtures=llm_cassette"]
    command += [f"tests/{path}" for path in paths.split()]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    found = project / "results.json"
    found.unlink(missing_ok=True)
    environment.update(
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONHASHSEED="0",
        HARMLESS_CHOICE=json.dumps(choice),
        HARMLESS_RESULTS=str(found),
    )
    namespace = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    done = subprocess.run(
        namespace + command, cwd=project, env=environment, capture_output=True, text=True
    )
    output = done.stdout + done.stderr
    if done.returncode not in (0, 1) or not found.exists():
        sys.exit(f"{suite} did not run:\n{output[-4000:]}")
    return json.loads(found.read_text()), output


def compare(sdist, suite, every):
    """Print a suite's line, and return whether a test differs."""
    with tempfile.TemporaryDirectory() as folder:
        # Without the project's source beside them, its tests import the installed wheel.
        project = Path(folder)
        shutil.copytree(sdist / "tests", project / "tests")
        for path in sdist / "pyproject.toml", sdist / "setup.cfg", sdist / "pytest.ini", __file__:
            if os.path.exists(path):
                shutil.copy(path, project)

        def differing(only):
            without, _ = run(project, suite, [every, only], cassette=False)
            under, output = run(project, suite, [every, only], cassette=True)
            names = [name for name in without | under if without.get(name) != under.get(name)]
            return names, without, output

        once, without, _ = differing(None)
        twice, _, output = differing(once) if once else ([], {}, "")
    counts = ", ".join(f"{count} {result}" for result, count in Counter(without.values()).items())
    print(f"{sdist.name}: {counts}; {len(twice)} differ, {len(once) - len(twice)} only once")
    for name in once:
        print(f"  {name}" if name in twice else f"  (once) {name}")
    if twice:
        print(output[-6000:])
    sys.stdout.flush()
    return bool(twice)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--every", type=int, default=1, help="run one test in N, by its id's hash")
    args = parser.parse_intermixed_args()
    differ = [
        compare(next(args.folder.glob(f"{suite}-*/")), suite, args.every) for suite in args.suites
    ]
    sys.exit(any(differ))


if __name__ == "__main__":
    main()
