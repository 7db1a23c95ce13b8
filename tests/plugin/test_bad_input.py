"""Each mistake gives a short error that names its cause, and changes no file."""

import json

import pytest

PLAIN = "def test_it(llm_cassette): ask()"


@pytest.fixture
def recorded(project):
    project.tests(PLAIN)
    project.record().assert_outcomes(passed=1)
    return project


def refused(project, message, *args):
    before = project.cassettes()
    result = project.run(*args)
    output = result.stdout.str() + result.stderr.str()
    assert result.ret not in (pytest.ExitCode.OK, pytest.ExitCode.INTERNAL_ERROR)
    pytest.LineMatcher(output.splitlines()).fnmatch_lines([f"*{message}*"])
    assert "Traceback" not in output
    assert "pytest_cassette_llm/" not in output
    assert project.cassettes() == before
    assert len(project.server.seen) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("llm_drift_threshold = 15", "llm_drift_threshold in pytest.ini: '15' is ambiguous*15%"),
        ("llm_drift_threshold = -1%", "'-1%' is not a threshold"),
        ("llm_drift_threshold = nan", "'nan' is not a threshold"),
        ("llm_drift_tolerance = 1.5", "llm_drift_tolerance in pytest.ini: *not a count"),
        ("llm_drift_markers = billing 2%", "llm_drift_markers in*billing: 2%"),
        ("llm_drift_markers = billing: much", "billing: 'much' is not a threshold"),
        ("llm_drift_markers = skip: 1%", "a marker 'skip' already"),
        ("llm_ignore_fields = a..b", "llm_ignore_fields in*not a body path"),
        ("llm_ignore_patterns = (", "llm_ignore_patterns in*not a regular expression"),
        ("llm_ignore_patterns = date uuids", "llm_ignore_patterns in*date, time, uuid, tmp_path"),
        ("llm_ignore_hosts = https://a.example", "llm_ignore_hosts in*not a host"),
        ("llm_placeholder_keys = always", "llm_placeholder_keys in*test, session, off"),
        ("llm_observe_vcr = maybe", "llm_observe_vcr in*true"),
        ("llm_estimator = chars5", "llm_estimator in pytest.ini*chars5"),
        ("llm_estimator = nowhere:count", "llm_estimator in pytest.ini*nowhere"),
        ("LLM_Drift_Threshold = 1%", "no setting LLM_Drift_Threshold*meant llm_drift_threshold"),
        ("llm-drift-treshold = 1%", "no setting llm-drift-treshold*meant llm_drift_threshold"),
        ("llm_rates = missing.json", "missing.json"),
    ],
)
def test_a_bad_setting(recorded, line, message):
    recorded.ini(line)
    refused(recorded, message)


@pytest.mark.parametrize("flags", [(), ("-n1",)], ids=["serial", "xdist"])
def test_a_misspelled_marker_sends_nothing(recorded, flags):
    recorded.load_only("xdist.plugin")
    recorded.tests("@pytest.mark.llm_casette\ndef test_it(): ask()")
    result = recorded.run(*flags, subprocess=True)
    assert result.ret != pytest.ExitCode.OK
    assert "test_it.py:3. If you meant llm_cassette" in result.stdout.str() + result.stderr.str()
    assert len(recorded.server.seen) == 1


def test_bad_flags(recorded):
    refused(recorded, "--llm-drift-threshold: 'x' is not a threshold", "--llm-drift-threshold=x")
    refused(recorded, "Give one of them", "--llm-live", "--llm-record")


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("llm_cassette(mach='exact')", "@pytest.mark.llm_cassette: *'mach'*It takes name, match"),
        ("llm_cassette(match='fuzzy')", "match='fuzzy' is unknown"),
        ("llm_cassette(3)", "3 is not a name"),
        ("llm_cassette(allow_repeats='no')", "True or False"),
        ("llm_cassette(ignore_fields=[1])", "a list of strings"),
        ("llm_drift(10)", "@pytest.mark.llm_drift: 10 is ambiguous"),
        ("llm_drift('1%', tolerence=3)", "'tolerence'"),
        ("llm_drift", "it has no threshold"),
    ],
)
def test_a_bad_marker(recorded, marker, message):
    recorded.tests(f"@pytest.mark.{marker}\n{PLAIN}")
    refused(recorded, message)


@pytest.mark.parametrize("use", ["", "; llm_cassette.token_drift()"])
def test_an_estimator_that_raises(recorded, use):
    recorded.file("counter.py", "def count(prompt):\n    return 1 / 0")
    recorded.tests(PLAIN + use)
    flags = "--llm-estimator=counter:count", "--llm-drift-threshold=10%"
    refused(recorded, "counter:count*ZeroDivisionError", *flags)


DAMAGE = {
    "truncated at line": lambda text: text[: len(text) // 2],
    "line 1 has a merge conflict": lambda text: f"<<<<<<< HEAD\n{text}=======\n>>>>>>> other\n",
    "Git LFS pointer": lambda text: "version https://git-lfs.github.com/spec/v1\noid sha256:1\n",
    "newer format version 4": lambda text: json.dumps({"version": 4, "turns": []}),
    "empty": lambda text: "",
    "$.calls?0?.response.status": lambda text: text.replace('"status": 200', '"status": "ok"'),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_cassette_is_overwritten_only_on_request(recorded, cause):
    [path] = recorded.path.rglob("*.llm.json")
    path.write_text(DAMAGE[cause](path.read_text("utf-8")))
    refused(recorded, f"test_it.llm.json: *{cause}")
    refused(recorded, f"test_it.llm.json: *{cause}", "--llm-record")
    recorded.record(flag="--llm-record=all").assert_outcomes(passed=1)
    recorded.run().assert_outcomes(passed=1)
