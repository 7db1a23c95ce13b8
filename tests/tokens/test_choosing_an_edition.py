"""An upgrade moves no test's estimate, and everything new takes the newest edition."""

import json
from pathlib import Path

import pytest

from pytest_cassette_llm import Cassette, CassetteError
from pytest_cassette_llm.checks.drift import check_drift
from pytest_cassette_llm.checks.measured import Measured
from pytest_cassette_llm.checks.thresholds import Gate, Threshold
from pytest_cassette_llm.cli import main
from pytest_cassette_llm.intercept.use_cassette import use_cassette
from pytest_cassette_llm.tokens._estimators import load_estimator, parse_rates
from pytest_cassette_llm.tokens._rates import FOLDER
from tests.support import calls

TEXT = "नमस्ते, आप कैसे हैं? " * 20
CALL = calls.exchange(calls.chat(TEXT))
BY_EDITION = {n: load_estimator("usage-history")(n).estimate(CALL.prompt).tokens for n in (1, 2)}


def test_a_cassette_keeps_its_edition_until_it_is_told_or_recorded_afresh(project):
    assert BY_EDITION[1] != BY_EDITION[2]
    project.tests(f"""
        def test_it(llm_cassette):
            ask({TEXT!r})
            print("estimate", llm_cassette.calls[0].estimate)
    """)
    project.record("-s").stdout.fnmatch_lines([f"*estimate {BY_EDITION[2]}"])
    [path] = project.pytester.path.rglob("*.llm.json")
    path.write_text(path.read_text("utf-8").replace('"rates": 2', '"rates": 1'), "utf-8")
    project.run("-s").stdout.fnmatch_lines([f"*estimate {BY_EDITION[1]}"])
    project.run("-s", "-o", "llm_rates=2").stdout.fnmatch_lines([f"*estimate {BY_EDITION[2]}"])
    project.record(flag="--llm-record=all").assert_outcomes(passed=1)
    assert json.loads(path.read_bytes())["rates"] == 2


def test_another_recorders_file_is_read_under_edition_2_but_replayed_under_1(tmp_path, capsys):
    import httpx

    path = calls.save_as_vcr(tmp_path / "a.yaml", CALL)
    assert Cassette.load(path).calls[0].estimate == BY_EDITION[2]
    for flags, edition in (([], 2), (["--rates", "1"], 1)):
        assert main(["usage", str(path), "--json", *flags]) == 0
        assert f'"estimate":{BY_EDITION[edition]},' in "".join(capsys.readouterr().out.split())
    with use_cassette(path) as cassette:
        httpx.post(calls.CHAT, json=calls.chat(TEXT))
    assert cassette.calls[0].estimate == BY_EDITION[1]


def test_an_edition_that_does_not_exist_is_refused():
    with pytest.raises(CassetteError, match="numbered from 1"):
        parse_rates("0")
    with pytest.raises(CassetteError, match=r"Edition 3 .* Upgrade"):
        load_estimator("usage-history", parse_rates(" 3 "))


@pytest.mark.parametrize(
    ("name", "rates", "edition", "advice"),
    [
        ("usage-history", None, 1, "`llm_rates = 2`"),
        ("usage-history", None, 2, "`llm_estimator = tokenizer`"),
        ("usage-history", Path(__file__).parents[1] / "frozen/rates-1.json", 2, "llm_rates again"),
        ("chars4", None, 2, "Use the usage-history estimator"),
        ("builtins:id", None, 2, "Mend the counter builtins:id"),
    ],
)
def test_the_advice_fits_the_settings(name, rates, edition, advice):
    estimate = load_estimator(name, rates)(edition).estimate(CALL.prompt)
    limit = Threshold(0.1, "a marker")
    last_line = check_drift([Measured(1, CALL, estimate)], Gate(limit, limit)).splitlines()[-1]
    assert advice in last_line
    assert last_line.endswith("raise the threshold that a marker sets.")


def test_edition_2_keeps_its_data_under_300_kb():
    files = [FOLDER / "edition-2.json", *(FOLDER / "edition-2").iterdir()]
    assert sum(path.stat().st_size for path in files) < 300_000
