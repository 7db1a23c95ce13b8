"""What is kept for good. A line here may be added, and never changed or removed."""

import inspect
import re
from pathlib import Path

import pytest

import pytest_cassette_llm as package
from pytest_cassette_llm import tokens
from pytest_cassette_llm.intercept.remote.server import Server
from pytest_cassette_llm.recorder.live_cassette import LiveCassette

FLAGS = """record record=all live usage drift-threshold estimator report unused max-calls max-cost
record=stale accept fail-on-change stale"""
KEYS = """drift_threshold drift_tolerance drift_markers estimator rates cassette_dir ignore_fields
ignore_patterns ignore_hosts secrets placeholder_keys observe_vcr prices match_headers
record_hosts record_mcp subprocesses variables max_age tokenizers all_tests proxy"""
MARKERS = [
    "llm_cassette(name=None, *, match='exact', ignore_fields=(), ignore_patterns=(), "
    "allow_repeats=False, pace=0, variables=(), mcp=None)",
    "llm_drift(threshold, *, under=None, over=None, tolerance=None, estimator=None)",
    "llm_budget(*, calls=None, input_tokens=None, output_tokens=None, usd=None)",
    "llm_stable_prefix",
    "llm_live",
]
MEMBERS = {
    package.Call: """request response protocol model frames events text tool_calls finish_reason
        usage estimate drift""",
    package.Cassette: "load calls usage find reported_usage",
    package.Usage: """input_tokens output_tokens cache_read_tokens cache_write_tokens
        reasoning_tokens""",
    LiveCassette: """path mode calls usage token_drift reported_usage conversation expect_miss
        reply fail""",
    Server: "url env",
    tokens.EstimateSource: "MEASURED INTERPOLATED EXTRAPOLATED NO_DATA",
}
_COMMON = "*, model=None, tools=None, system=None, rates=None"
FUNCTIONS = {
    package.use_cassette: "path, mode='replay', *, match='exact', ignore_fields=(), "
    "ignore_patterns=(), allow_repeats=False, pace=0, variables=(), mcp=False, "
    "secrets=(), ignore_hosts=(), record_hosts=(), match_headers=(), placeholder_keys='test', "
    "subprocesses=True, proxy=True, estimator='usage-history', rates=None, tokenizers=()",
    package.chat_request: "model, messages, *, system=None, tools=(), max_tokens=None",
    tokens.total_tokens: f"history, records, {_COMMON}",
    tokens.split_for_retained: f"history, records, retained, {_COMMON}",
    tokens.savings_for_drop: f"history, records, range, {_COMMON}",
    tokens.savings_for_prune: f"history, records, indices, {_COMMON}",
    tokens.prunable_indices: "history, protected_turns",
    tokens.apply_prune: "history, indices",
    tokens.UsageRecord: "history_len, input_tokens",
    tokens.TokenEstimate: "tokens, source",
    tokens.SplitPoint: "index, source",
}


def test_names():
    classes = """Call Cassette CassetteError CassetteMiss Event LiveCassette Request Response
        ToolCall Usage"""
    assert package.__all__ == [*classes.split(), "chat_request", "use_cassette"]
    assert all(getattr(package, name) for name in package.__all__)
    assert not hasattr(package, "Session")
    pinned = {each.__name__ for each in FUNCTIONS} - set(package.__all__)
    assert set(tokens.__all__) == pinned | {"Conversation", "EstimateSource"}


def test_the_types_for_annotations_are_those_of_a_call():
    call = package.Cassette.load(Path(__file__).parent / "frozen" / "cassette-1.llm.json").calls[0]
    assert isinstance(call.request, package.Request)
    assert isinstance(call.response, package.Response)
    assert isinstance(call.events[0], package.Event)
    assert package.Call.tool_calls.fget.__annotations__["return"] == list[package.ToolCall]
    assert package.LiveCassette is LiveCassette


@pytest.mark.parametrize("owner", MEMBERS, ids=lambda owner: owner.__name__)
def test_members(owner):
    assert {name for name in vars(owner) if name[0] != "_"} == set(MEMBERS[owner].split())


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_arguments(function):
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert str(plain) == f"({FUNCTIONS[function]})"


def test_flags_keys_and_markers_exist_and_are_in_the_manual(project):
    shown, markers = project.run("--help").stdout.str(), project.run("--markers").stdout.str()
    manual = (Path(__file__).parents[1] / "docs" / "settings.md").read_text("utf-8")
    assert set(re.findall(r"^  --llm-([a-z-]+(?:=all|=stale)?)", shown, re.M)) == set(FLAGS.split())
    assert set(re.findall(r"^  llm_(\w+) \(", shown, re.M)) == set(KEYS.split())
    assert re.findall(r"^@pytest\.mark\.(llm_.*?): ", markers, re.M) == MARKERS
    assert all(f"`--llm-{flag}" in manual for flag in FLAGS.split())
    assert all(f"`llm_{key}`" in manual for key in KEYS.split())
    assert all(marker.replace("'", '"') in manual for marker in MARKERS)
