"""The table of settings, which every way of using a cassette reads.

Each field of `Settings` that is made by `_setting` is a row of the table. The row has the default,
the parser and the help text, and names the places where a user may write the value:

    ini       a key in pytest's configuration file, which the command reads too
    flag      an option of pytest
    marker    an argument of that marker, named as the field is
    keyword   an argument of `use_cassette`, named as the field is
    option    an option of the subcommands of `llm-cassette` that `commands` lists

Those places are read in this order, and each is laid over the ones before it by `overlaid`. A
setting whose default is a tuple is a list, and adds up. Any other is replaced.

Every pytest run imports this package, so it imports nothing but the standard library at first.
"""

# ruff: noqa: RUF009

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

from pytest_cassette_llm._errors import CassetteMiss
from pytest_cassette_llm.settings import values
from pytest_cassette_llm.settings.values import EstimatorName, Given, set_by

if TYPE_CHECKING:
    import datetime
    import re
    from pathlib import Path

    from pytest_cassette_llm.cassette.matching.rules import FieldPath, Rules
    from pytest_cassette_llm.cassette.model import Exchange, Request
    from pytest_cassette_llm.cassette.variables.variable import Variable
    from pytest_cassette_llm.checks.prices import Prices
    from pytest_cassette_llm.checks.thresholds import Gate, Threshold
    from pytest_cassette_llm.tokens._estimators import Estimator

T = TypeVar("T")


class Mode(enum.StrEnum):
    """Where a session's answers come from, and whether it saves them."""

    REPLAY = "replay"
    ACCEPT = "accept"  # A changed request gets the answer of the recording in its place.
    RECORD = "record"
    STALE = "stale"  # Opening a cassette turns this into RECORD or ALL, with `renews_stale`.
    ALL = "all"
    LIVE = "live"

    @property
    def replays(self) -> bool:
        """Whether a request that has a recording is answered from it."""
        return self not in (Mode.ALL, Mode.LIVE)

    @property
    def sends(self) -> bool:
        """Whether a request may go to the network."""
        return self not in (Mode.REPLAY, Mode.ACCEPT)

    @property
    def writes(self) -> bool:
        """Whether the cassette may change."""
        return self not in (Mode.REPLAY, Mode.LIVE)

    @property
    def records(self) -> bool:
        """Whether live answers are saved."""
        return self.sends and self.writes

    @property
    def accepts(self) -> bool:
        return self is Mode.ACCEPT


BASIC_MODES = (Mode.REPLAY, Mode.RECORD, Mode.ALL, Mode.LIVE)
"""The modes of `use_cassette` and `llm-cassette serve`. The others need a test run."""

MODE_FLAGS = {
    Mode.RECORD: ("--llm-record", "replay what matches, and record the rest"),
    Mode.ALL: ("--llm-record=all", "record every call afresh"),
    Mode.STALE: ("--llm-record=stale", "also record the stale calls afresh"),
    Mode.ACCEPT: ("--llm-accept", "send nothing, and keep the old answers for changed requests"),
    Mode.LIVE: ("--llm-live", "send every call, write nothing, and still apply the checks"),
}

MARKERS = {
    "llm_cassette": "(name=None, *, match='exact', ignore_fields=(), ignore_patterns=(), "
    "allow_repeats=False, pace=0, variables=(), mcp=None): "
    "replay this test's LLM calls from a cassette",
    "llm_drift": "(threshold, *, under=None, over=None, tolerance=None, estimator=None): "
    "fail if the token estimate is further than this from the provider's count",
    "llm_budget": "(*, calls=None, input_tokens=None, output_tokens=None, usd=None): "
    "fail if the test uses more",
    "llm_stable_prefix": ": fail if a later turn rewrites the prompt prefix that is cached",
    "llm_live": ": give this test no cassette, even under llm_all_tests or its module's marker",
}


def dest_of(flag: str) -> str:
    """Return the name under which argparse stores a flag's value."""
    return flag.removeprefix("--").replace("-", "_").replace("=", "_")


class LiveCall(Protocol):
    """A request that is sent, or a WebSocket that is opened, as a limit on spending sees it."""

    @property
    def request(self) -> Request:
        """The request, or the handshake."""

    @property
    def done(self) -> bool:
        """Whether nothing more will come."""

    @property
    def exchange(self) -> Exchange | None:
        """What has happened so far."""


class Setting(NamedTuple):
    """A row of the table."""

    default: object
    parse: Callable[[Given], object]
    help: str
    ini: str | None = None
    flag: str | None = None
    marker: str | None = None
    keyword: bool = False
    option: str | None = None
    commands: tuple[str, ...] = ()
    metavar: str | None = None

    @property
    def is_list(self) -> bool:
        return self.default == ()

    @property
    def argparse_arguments(self) -> dict[str, Any]:
        """How to declare the flag or option, which is `None` when it is not given."""
        text = self.help.replace("%", "%%")
        if self.default is False:
            return {"action": "store_true", "default": None, "help": text}
        if self.is_list:
            return {"action": "append", "metavar": self.metavar, "help": f"{text}; may be repeated"}
        return {"metavar": self.metavar, "help": text}


def _setting(default: T, parse: Callable[[Given], T], help: str, **places: Any) -> T:
    row = Setting(default, parse, help, **places)
    return dataclasses.field(default=default, metadata={"row": row})


_MATCHING = ("serve", "explain", "diff")
_SCRUBBING = (*_MATCHING, "show", "usage", "verify", "import")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Settings:
    """How one run, test, fixture, block or command uses its cassettes."""

    mode: Mode = Mode.REPLAY

    # fmt: off
    # Which tests have a cassette, and where it is.
    all_tests: bool = _setting(
        False, values.switch, "give every test a cassette, and keep the whole run offline",
        ini="llm_all_tests",
    )
    cassette_dir: Path | None = _setting(
        None, values.path, "where cassettes are kept (default: cassettes/ beside each test file)",
        ini="llm_cassette_dir",
    )
    name: str | None = _setting(
        None, values.name, "the name of a cassette that the tests of a module share",
        marker="llm_cassette",
    )
    observe_vcr: bool = _setting(
        False, values.switch, "report on and check @pytest.mark.vcr tests too",
        ini="llm_observe_vcr",
    )

    # Which recording answers a request.
    match: Literal["exact", "sequence"] | tuple[FieldPath, ...] = _setting(
        "exact", values.match, "exact (default), sequence, or the only body fields that count",
        marker="llm_cassette", keyword=True, option="--match", commands=_MATCHING, metavar="HOW",
    )
    ignore_fields: tuple[FieldPath, ...] = _setting(
        (), values.field_paths, "a body path that is left out of matching",
        ini="llm_ignore_fields", marker="llm_cassette", keyword=True,
        option="--ignore-field", commands=_MATCHING, metavar="PATH",
    )
    ignore_patterns: tuple[re.Pattern[str], ...] = _setting(
        (), values.patterns, "text that is left out of matching: a regex, or a preset such as date",
        ini="llm_ignore_patterns", marker="llm_cassette", keyword=True,
        option="--ignore-pattern", commands=_MATCHING, metavar="REGEX",
    )
    allow_repeats: bool = _setting(
        False, values.switch, "let a recording answer more than once",
        marker="llm_cassette", keyword=True, option="--allow-repeats", commands=("serve",),
    )
    pace: float = _setting(
        0.0, values.pace, "1 replays at the recorded speed, and 0 (default) doesn't wait",
        marker="llm_cassette", keyword=True, option="--pace", commands=("serve",), metavar="X",
    )
    variables: tuple[Variable, ...] = _setting(
        (), values.variables, "text that each run fills in: a regex, or a preset such as uuid",
        ini="llm_variables", marker="llm_cassette", keyword=True,
        option="--variable", commands=_MATCHING, metavar="REGEX",
    )
    match_headers: tuple[str, ...] = _setting(
        (), values.header_names, "a further request header that must match",
        ini="llm_match_headers", keyword=True,
        option="--match-header", commands=_MATCHING, metavar="NAME",
    )

    # Which traffic is recorded.
    mcp: bool = _setting(
        False, values.switch, "record what an MCP client asks of its servers",
        ini="llm_record_mcp", marker="llm_cassette", keyword=True,
        option="--mcp", commands=("serve",),
    )
    ignore_hosts: tuple[str, ...] = _setting(
        (), values.hosts, "a glob of hosts that pass through unrecorded",
        ini="llm_ignore_hosts", keyword=True,
        option="--ignore-host", commands=("serve",), metavar="GLOB",
    )
    record_hosts: tuple[str, ...] = _setting(
        (), values.hosts, "a glob of loopback host:port whose traffic is all recorded",
        ini="llm_record_hosts", keyword=True,
        option="--record-host", commands=("serve",), metavar="GLOB",
    )
    subprocesses: bool = _setting(
        True, values.switch, "whether Python children use the running cassette (default true)",
        ini="llm_subprocesses", keyword=True,
        option="--subprocesses", commands=("serve",), metavar="BOOL",
    )
    proxy: bool = _setting(
        True, values.switch, "whether clients with no adapter go through the proxy (default true)",
        ini="llm_proxy", keyword=True, option="--proxy", commands=("serve",), metavar="BOOL",
    )

    # Secrets.
    secrets: tuple[str, ...] = _setting(
        (), values.words, "a further header, field or environment variable to scrub",
        ini="llm_secrets", keyword=True, option="--secret", commands=_SCRUBBING, metavar="NAME",
    )
    placeholder_keys: Literal["test", "session"] | None = _setting(
        "test", values.placeholder_keys,
        "when unset keys hold a placeholder: test (default), session or off",
        ini="llm_placeholder_keys", keyword=True,
        option="--placeholder-keys", commands=("serve",), metavar="WHEN",
    )

    # Token estimates and prices.
    threshold: Threshold | None = _setting(
        None, values.threshold, "fail if a token estimate is off by more: 10%, 0.1 or off",
        ini="llm_drift_threshold", flag="--llm-drift-threshold", marker="llm_drift",
        option="--drift-threshold", commands=("usage",), metavar="V",
    )
    under: Threshold | None = _setting(
        None, values.one_sided_threshold, "the threshold for a low estimate", marker="llm_drift",
    )
    over: Threshold | None = _setting(
        None, values.one_sided_threshold, "the threshold for a high estimate", marker="llm_drift",
    )
    tolerance: int = _setting(
        0, values.count, "tokens of difference that never fail (default 0)",
        ini="llm_drift_tolerance", marker="llm_drift",
        option="--drift-tolerance", commands=("usage",), metavar="N",
    )
    drift_markers: tuple[tuple[str, Threshold], ...] = _setting(
        (), values.drift_markers, "lines of `name: threshold`, each of which becomes a marker",
        ini="llm_drift_markers",
    )
    estimator: EstimatorName = _setting(
        values.DEFAULT_ESTIMATOR, values.estimator,
        "usage-history (default), tokenizer, chars4, tiktoken or module:function",
        ini="llm_estimator", flag="--llm-estimator", marker="llm_drift", keyword=True,
        option="--estimator", commands=("usage",), metavar="NAME",
    )
    rates: Path | None = _setting(
        None, values.path, "a rates file written by `llm-cassette calibrate`",
        ini="llm_rates", keyword=True, option="--rates", commands=("usage",), metavar="FILE",
    )
    tokenizers: tuple[tuple[str, str | Path], ...] = _setting(
        (), values.tokenizers, "lines of `model glob: source`, for the tokenizer estimator",
        ini="llm_tokenizers", keyword=True,
        option="--tokenizer", commands=("usage",), metavar="LINE",
    )
    price_lines: tuple[str, ...] = _setting(
        (), values.price_lines, "a line `model: input, output`, in USD per million tokens",
        ini="llm_prices", option="--price", commands=("usage", "diff"), metavar="LINE",
    )

    # What a test run checks, limits and reports.
    max_age: datetime.timedelta | None = _setting(
        None, values.age, "a call that is older than this is stale: 90d, 12w or 48h",
        ini="llm_max_age", option="--max-age", commands=("usage",), metavar="AGE",
    )
    stale: str = _setting(
        "report", values.one_of("report", "fail"), "what to do about a test that has a stale call",
        flag="--llm-stale", metavar="report|fail",
    )
    fail_on_change: tuple[str, ...] = _setting(
        (), values.parts_of_an_answer,
        "fail a test whose live answers differ from its recording in these: "
        "tool_calls, tool_names, finish_reason, text",
        flag="--llm-fail-on-change", metavar="PARTS",
    )
    max_calls: int | None = _setting(
        None, values.count, "stop sending live calls past this many",
        flag="--llm-max-calls", metavar="N",
    )
    max_cost: float | None = _setting(
        None, values.usd, "stop sending live calls past this cost",
        flag="--llm-max-cost", metavar="USD",
    )
    unused: str | None = _setting(
        None, values.one_of("report", "fail", "delete"),
        "what to do about cassettes that no test owns, and calls that no test played",
        flag="--llm-unused", metavar="report|fail|delete",
    )
    usage: bool = _setting(
        False, values.switch, "print the table of tokens, cost and drift", flag="--llm-usage",
    )
    reports: tuple[str, ...] = _setting(
        (), values.lines, "write a .json, .html or .md report", flag="--llm-report", metavar="PATH",
    )
    # fmt: on

    # Set by markers that are more than a value.
    budget: dict[str, float] = dataclasses.field(default_factory=dict)
    stable_prefix: bool = False
    requires_drift: bool = False  # A marker asked for the gate, so some call must be checked.

    # Set by whatever opens the session.
    basetemp: str | None = None  # pytest's option, which the preset `tmp_path` must know.
    owner: str | None = None  # The test's section, in a cassette that tests share.
    command: Callable[[Mode], str] = lambda mode: f'use_cassette(..., mode="{mode}")'
    """Return how to run the same thing again in another mode, for a message."""
    can_accept: bool = False
    renews_stale: bool = False  # The mode was STALE, so no stale answer is played.
    miss_folder: Callable[[], Path] = values.temporary_folder
    """Return the folder in which the whole request of a miss is saved."""
    may_send: Callable[[LiveCall], str | None] = lambda call: None
    """Return why a live call must not be sent, or `None` if it may be."""
    miss_type: Callable[[str], CassetteMiss] = CassetteMiss
    # `replace` hands this on, so that a run loads each estimator once.
    _estimators: dict[object, Callable[[], Estimator]] = dataclasses.field(default_factory=dict)

    def overlaid(self, givens: Iterable[Given]) -> Settings:
        """Return these settings with what a user wrote laid over them.

        Raises `CassetteError` for a bad value, with the place where it was written.
        """
        changes: dict[str, Any] = {}
        for given in givens:
            row = TABLE[given.name]
            with set_by(given.source):
                value: Any = row.parse(given._replace(basetemp=self.basetemp))
            changes[given.name] = getattr(self, given.name) + value if row.is_list else value
        return dataclasses.replace(self, **changes) if changes else self

    def for_a_session(self, **context: object) -> Settings:
        """Return a copy with fields that whatever opens a session sets.

        Every test needs one. Nothing is derived from those fields, so unlike `replace` this can
        share what has been worked out, and is many times quicker.
        """
        bound = copy.copy(self)
        vars(bound).update(context, rules=self.rules, gate=self.gate)
        return bound

    @cached_property
    def rules(self) -> Rules:
        """What counts when two requests are compared."""
        from pytest_cassette_llm.cassette.matching.rules import Rules

        return Rules(
            self.match, self.ignore_fields, self.ignore_patterns, self.match_headers, self.variables
        )

    @property
    def presets(self) -> dict[str, str]:
        """The patterns that have a name."""
        return values.presets(self.basetemp)

    @cached_property
    def gate(self) -> Gate:
        """The limits on drift."""
        from pytest_cassette_llm.checks.thresholds import Gate

        under, over = self.under or self.threshold, self.over or self.threshold
        return Gate(under, over, self.tolerance, self.requires_drift)

    @cached_property
    def prices(self) -> Prices:
        from pytest_cassette_llm.checks.prices import Prices

        return Prices(self.price_lines)

    @property
    def new_estimator(self) -> Callable[[], Estimator]:
        """The function that makes an estimator. Raises `CassetteError` if it can't be loaded."""
        name, source = self.estimator
        if name == values.DEFAULT_ESTIMATOR.name and self.rates is None:
            from pytest_cassette_llm.cassette.estimates import default_estimator

            return default_estimator  # It can't fail, so it is not loaded until it is used.
        choice = name, self.rates, self.tokenizers
        if choice not in self._estimators:
            from pytest_cassette_llm.tokens._estimators import load_estimator

            # All that can go wrong with the default estimator is its rates file.
            with set_by("llm_rates" if name == values.DEFAULT_ESTIMATOR.name else source):
                self._estimators[choice] = load_estimator(*choice)
        return self._estimators[choice]

    @property
    def accept_command(self) -> str | None:
        return self.command(Mode.ACCEPT) if self.can_accept else None


TABLE: dict[str, Setting] = {
    field.name: field.metadata["row"] for field in dataclasses.fields(Settings) if field.metadata
}
