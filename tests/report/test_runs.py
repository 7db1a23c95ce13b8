"""The summary and the reports of a pytest run."""

import json
import shutil
import sys
from xml.etree import ElementTree

import pytest

from pytest_cassette_llm.report import files
from tests.support import replies
from tests.support.project import KEY

pytest.importorskip("genai_prices")
SUITE = """
    @pytest.fixture(scope="session")
    def warm(): return ask("Warm up")

    @pytest.mark.parametrize("n", range(4))
    def test_it(llm_cassette, warm, n, request):
        ask(f"Question {n}")
        if request.config.getoption("reruns") and n % 2:
            assert request.node.execution_count == 3

    def test_unpriced(llm_cassette, warm): ask(model="homemade")
    def test_no_usage(llm_cassette, warm): post(body("Hi", stream=True))
"""


@pytest.fixture
def suite(project):
    project.tests(SUITE)
    project.record().assert_outcomes(passed=6)
    return project


def own_lines(result):
    return [line for line in result.outlines if line.startswith(("llm-cassette", "  "))]


def test_a_replay_ends_with_one_line_and_a_recording_says_what_it_spent(project):
    project.ini("llm_prices = gpt-4o-mini: 1000, 0")
    project.tests("def test_it(llm_cassette): ask()")
    project.record()
    assert own_lines(project.run()) == ["llm-cassette: 1 call replayed; 31 tokens in, 7 out"]
    project.tests("def test_it(llm_cassette): ask(); ask('More')")
    assert own_lines(project.record()) == [
        "llm-cassette: 1 call replayed, 1 recorded; 62 tokens in, 14 out",
        "  spent now: $0.031 on 1 call; 31 tokens in, 7 out",
    ]


@pytest.mark.parametrize("args", [[], ["-n1"]])
def test_every_attempt_at_a_test_was_paid_for(project, args):
    project.load_only("xdist.plugin", "pytest_rerunfailures")
    project.tests("def test_it(llm_cassette): assert ask(model='mine').startswith('Answer 3')")
    result = project.record("--reruns=2", *args, flag="--llm-live")
    assert own_lines(result)[-2:] == [
        "llm-cassette: 1 call sent live; 31 tokens in, 7 out",
        "  spent now: an unknown cost on 3 calls; 93 tokens in, 21 out",
    ]


def test_nothing_is_estimated_without_a_threshold_or_a_report(project):
    project.ini("llm_estimator = counter:count")
    project.file("counter.py", "def count(prompt): open('asked', 'w').close(); return 31")
    project.tests("@pytest.mark.llm_budget(calls=1)\ndef test_it(): ask()")
    project.record().stdout.no_fnmatch_line("*drift*")
    assert not (project.path / "asked").exists()
    for flag in "--llm-drift-threshold=1%", "--llm-usage", "--junitxml=a.xml":
        project.run(flag).stdout.fnmatch_lines(["llm-cassette: *; worst drift +0.0%"])


def test_what_was_not_stored_is_not_called_recorded(project):
    project.server.will(project.server.usual, replies.error(401))
    project.tests("def test_it(llm_cassette): ask('a'); ask('b')")
    project.record("--llm-drift-threshold=99%").stdout.fnmatch_lines(
        [
            "llm-cassette: 1 call recorded, 1 sent live; *",
            "  1 call unchecked (*the call failed) in test_it.py::test_it",
        ]
    )


@pytest.mark.parametrize("broken", ["rows._row", "summary.headline", "files.page"])
def test_a_fault_in_adding_up_is_no_internal_error(project, monkeypatch, broken):
    project.tests("def test_it(llm_cassette): ask()")
    project.record()
    monkeypatch.setattr(f"pytest_cassette_llm.report.{broken}", None)
    monkeypatch.setitem(files._WRITERS, ".html", files.page)
    result = project.run("--llm-report=a.html")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["llm-cassette: TypeError at * results stand*"])
    assert result.ret == (0 if broken == "summary.headline" else pytest.ExitCode.USAGE_ERROR)


def test_a_stale_call_is_named(project):
    project.ini("llm_observe_vcr = true")
    source = "@pytest.mark.vcr\n@pytest.mark.parametrize('n', range(21))\ndef test_it(n): ask('{}')"
    project.tests(source.format("Old"))
    project.run("--record-mode=once").assert_outcomes(passed=21)
    project.tests(source.format("New"))
    project.run().stdout.fnmatch_lines(
        ["  21 calls stale (*) in test_it.py::test_it[[]0] and 20 more"]
    )


def test_a_plain_run_loads_only_what_it_needs(project):
    project.file("conftest.py", LISTS_MODULES)
    project.tests("def test_it(llm_cassette): ask()")
    project.record()
    loaded = project.run(subprocess=True).stdout.str()
    assert "'pytest_cassette_llm.report.schema'" in loaded
    for name in (
        "genai_prices",
        "report.transcript",
        "report.usage_table",
        "tokens._estimators",
        "report.comparison",
        "checks.prefix",
    ):
        assert f"{name}'" not in loaded


def test_an_xdist_controller_needs_no_recorder(project):
    project.file("conftest.py", LISTS_MODULES)
    project.file("test_it.py", "def test_it(): pass")
    result = project.run("-n1", "-p", "no:recording", "-p", "no:respx", subprocess=True)
    result.assert_outcomes(passed=1)
    for word in "llm-cassette:", "'msgspec'", "'vcr'", "'httpx'":
        assert word not in result.stdout.str()


LISTS_MODULES = "import sys\ndef pytest_unconfigure(): print(list(sys.modules))"


def test_the_report_is_the_same_serially_on_workers_and_with_reruns(suite, report_of):
    suite.load_only("xdist.plugin", "pytest_rerunfailures")
    serial = report_of()
    totals = serial["totals"]
    assert (totals["calls"], totals["input_tokens"], totals["output_tokens"]) == (7, 186, 42)
    assert (totals["calls_without_usage"], totals["calls_without_price"]) == (1, 1)
    assert totals["cost_usd"] == pytest.approx(5 * (31 * 0.15 + 7 * 0.6) / 1e6)
    assert [row["id"] for row in serial["tests"] if row["kind"] == "fixture"] == [
        "cassettes/test_it::fixture.warm"
    ]
    for args in ["-n2"], ["--reruns=2"], ["-n2", "--reruns=2"]:
        assert report_of(*args) == serial


def test_a_worker_with_a_copy_of_the_project_sends_its_results(suite, report_of, tmp_path):
    suite.load_only("xdist.plugin", "pytest_rerunfailures")
    serial = report_of()
    # The default way of copying a file needs a system call that Wine lacks.
    elsewhere = shutil.copytree(suite.path, tmp_path / "elsewhere", copy_function=shutil.copy)
    shutil.rmtree(suite.path / "cassettes")
    worker = f"popen//python={sys.executable}//chdir={elsewhere}"
    assert report_of("--dist=load", "--tx", worker) == serial
    assert json.loads((elsewhere / "report.json").read_text("utf-8")) == serial


def test_the_table(suite, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = suite.run("--llm-usage", "-q")
    result.stdout.re_match_lines(
        [
            r"test +calls +in +cached +out +cost +drift",
            r"  fixture.warm +1 +31 +0 +7 +\$0.00000\d\d +-\d+.\d%",
            r"test_it.py$",
            r"  test_no_usage +1 +- +- +- +unknown +-$",
            r"  test_unpriced +1 +31 +0 +7 +unknown",
            r"model +calls",
            r"gpt-4o-mini +6 +155 +0 +35 +\$0.000044\+",
            r"total +7 +186 +0 +42 +\$0.000044\+",
            r"Tokens and cost leave out 1 call with no usage",
            r"The cost leaves out 1 call with no known price: homemade",
            r"  1 call: no usage: send stream_options",
            r"    test_it.py::test_no_usage",
        ]
    )
    assert max(map(len, result.outlines)) <= 80
    assert "\x1b" not in result.stdout.str()
    assert "\x1b[33m" in suite.run("--llm-usage", "--color=yes").stdout.str().partition("usage")[2]


def test_junit_properties_do_not_pile_up(suite):
    suite.load_only("xdist.plugin", "pytest_rerunfailures")
    suite.run("--junitxml=junit.xml", "--reruns=2", "-n1")
    cases = {
        case.get("name"): [(each.get("name"), each.get("value")) for each in case.iter("property")]
        for case in ElementTree.parse(suite.path / "junit.xml").iter("testcase")
    }
    figures = dict(cases["test_it[1]"])
    assert len(figures) == len(cases["test_it[1]"])
    assert [figures[f"llm_{name}"] for name in ("calls", "input_tokens", "cost_usd")] == [
        "1",
        "31",
        "0.00000885",
    ]
    assert not {"llm_input_tokens", "llm_cost_usd"} & dict(cases["test_no_usage"]).keys()


def test_outcomes_and_thresholds(project, report_of):
    project.tests("""
        pytestmark = pytest.mark.llm_cassette
        @pytest.fixture
        def broken(): yield; 1 / 0
        def test_error(broken): ask()
        @pytest.mark.llm_drift(under="1%")
        def test_failed(): ask()
        def test_skipped(): ask(); pytest.skip()
        @pytest.mark.xfail
        def test_xfailed(): ask(); assert False
    """)
    project.record()
    rows = report_of()["tests"]
    assert [row["outcome"] for row in rows] == ["error", "failed", "skipped", "xfailed"]
    assert rows[1]["threshold"] == {"under": 0.01, "over": None, "tolerance": 0}
    assert [row["totals"]["calls_over_threshold"] for row in rows] == [0, 1, 0, 0]


def test_calls_count_even_if_the_estimator_fails(project, report_of):
    project.file("counter.py", "def count(prompt): return 1 / 0")
    project.tests("def test_it(llm_cassette): ask()")
    project.record()
    [call] = report_of("--llm-estimator=counter:count")["tests"][0]["calls"]
    assert (call["input_tokens"], call["unchecked"]) == (31, "the estimator failed")


def test_no_report_holds_a_secret(project):
    project.server.will(lambda seen: project.server.usual(seen, f"Your key is {KEY}."))
    project.tests(f"def test_it(llm_cassette): ask('I am {KEY}', model='{KEY}', user='{KEY}')")
    names = "out/a.json", "out/a.HTML", "out/a.md"
    result = project.record("--llm-usage", *(f"--llm-report={name}" for name in names))
    for text in result.stdout.str(), *((project.path / name).read_text("utf-8") for name in names):
        assert "llm-cassette-redacted" in text
        assert KEY not in text


def test_a_run_with_no_calls_still_reports(project, report_of):
    project.file("test_it.py", "import os\ndef test_it(): os.chdir('..')")
    assert report_of("--llm-report=a.md")["totals"]["calls"] == 0
    project.run("--llm-usage").stdout.fnmatch_lines(["No LLM calls."])


def test_a_report_that_cannot_be_written_fails_the_run(project):
    project.tests("import os\ndef test_it(): os.mkdir('a.md')")
    result = project.run("--llm-report=a.md")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*Can't write the report*"])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--llm-report=a.txt"], "--llm-report: 'a.txt' is no kind of report*"),
        (["--llm-report=a.llm.json"], "--llm-report: *the name of a cassette*"),
        (["--llm-report=app.py/a.md"], "--llm-report: *inside a file*"),
        (["--llm-max-calls=many"], "--llm-max-calls: 'many' is not a count*"),
        (["--llm-max-cost=-1"], "--llm-max-cost: '-1' is not an amount*"),
        (["-o", "llm_prices=gpt: 1"], "-o llm_prices: 'gpt: 1' is not a price*"),
        (["--llm-unused=delete", "--llm-live"], "--llm-live writes nothing*"),
    ],
)
def test_a_bad_option_stops_the_run_before_any_test(project, args, message):
    project.tests("def test_it(llm_cassette): open('ran', 'w').close()")
    result = project.run(*args)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"ERROR: {message}"])
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize("args", [["--llm-live"], ["--llm-record=all", "-n1"]])
def test_a_fresh_run_says_which_answers_changed(project, args):
    project.load_only("xdist.plugin")
    project.tests("def test_it(llm_cassette): ask('a'); ask('b'); ask('c')")
    project.record(flag="--llm-record=all").stdout.no_fnmatch_line("*LLM answers*")
    project.tests("def test_it(llm_cassette): ask('a'); ask('b'); ask('d')")
    project.server.will(lambda seen: project.server.usual(seen, "Answer 1 to: a"))
    project.record("--llm-report=a.md", *args[1:], flag=args[0]).stdout.fnmatch_lines(
        [
            "test_it.py::test_it",
            '  changed call 2: "b"',
            '    - text: "Answer 2 to: b"',
            '    + text: "Answer 5 to: b"',
            '  changed call 3: "d"',
            '    - text: "Answer 3 to: c"',
            '    + text: "Answer 6 to: d"',
            "1 request changed at messages[0].content",
            "2 answers changed, 1 the same; 0 calls added, 0 removed",
        ],
        consecutive=True,
    )
    assert '`"Answer 2 to: b"` is now `"Answer 5 to: b"`' in (project.path / "a.md").read_text(
        "utf-8"
    )


def test_a_rerun_is_compared_with_what_the_user_had(project):
    project.tests("def test_it(llm_cassette): assert ask() != 'Answer 2 to: hello there'")
    project.record()
    project.record("--reruns=1", flag="--llm-record=all").stdout.fnmatch_lines(
        ['    - text: "Answer 1 *', '    + text: "Answer 3 *']
    )


def test_many_changes_are_cut_short(project):
    project.tests("@pytest.mark.parametrize('n', range(22))\ndef test_it(llm_cassette, n): ask()")
    project.record()
    project.record(flag="--llm-live").stdout.fnmatch_lines(["and 19 more changes*", "22 answers*"])


def test_the_summary_names_the_field_that_made_an_estimate_a_lower_bound(project):
    project.tests("def test_it(llm_cassette): ask(house_style='terse')")
    project.record("--llm-drift-threshold=10%").stdout.fnmatch_lines(
        ["  1 call unchecked (the estimate is a lower bound: *house_style) in test_it.py::test_it"]
    )
