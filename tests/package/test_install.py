"""Each way of installing, into a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, installs=False, **options):
    """Only an installer goes without the guard, since it must reach the package index."""
    environment = {**os.environ, **({"PYTHONPATH": ""} if installs else {})}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tracked(*paths):
    return set(run("git", "ls-files", *paths, cwd=ROOT).splitlines())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is made from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--installer=uv", "-o", folder, ROOT, installs=True)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def test_the_sdist_has_every_tracked_file_but_those_for_hosting_and_no_other(built):
    with tarfile.open(built["sdist"]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names - {"PKG-INFO", ".gitignore"} == {n for n in tracked() if not n.startswith(".")}


def test_the_wheel_has_the_package_and_nothing_else(built):
    with zipfile.ZipFile(built["wheel"]) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    # The .pth file is moved to the top, where Python reads it.
    assert names == {
        Path(name).name if name.endswith(".pth") else name
        for name in tracked("pytest_cassette_llm")
    }


@pytest.fixture(scope="module", params=["wheel", "git"])
def scripts(request, built, tmp_path_factory):
    url = built["wheel"].as_uri() if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    scripts, uv = tmp_path_factory.mktemp("venv") / "bin", (sys.executable, "-m", "uv")
    run(*uv, "venv", "--python", sys.executable, scripts.parent, installs=True)
    wanted = f"pytest-cassette-llm[examples] @ {url}"
    run(*uv, "pip", "install", "--python", scripts / "python", wanted, installs=True)
    return scripts


def test_it_replays_a_copy_of_the_examples(scripts, tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    output = run(scripts / "pytest", cwd=examples)
    assert "calls replayed" in output
    assert "Token drift" in output
    assert "smollm2" in run(scripts / "llm-cassette", "usage", "cassettes", cwd=examples)


def test_children_are_recorded_and_replayed(scripts, tmp_path):
    """The guard can't see Node, so this runs in a network namespace that has only loopback."""
    shutil.copytree(ROOT / "tests" / "support", tmp_path / "tests" / "support")
    shutil.copy(Path(__file__).with_name("with_children.py"), tmp_path)
    offline = "unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    command = *offline, scripts / "pytest", "with_children.py"
    assert "2 calls recorded" in run(*command, "--llm-record", cwd=tmp_path)
    assert "2 calls replayed" in run(*command, cwd=tmp_path)
