"""`llm-cassette diff` prints what differs between two recordings.

Files are paired before their calls are. A test that was renamed, or a case that an inserted one
pushed along, has its recording in a file of another name, and that is no change of an answer. So
files pair by what they hold before they pair by name.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm._wording import counted
from pytest_cassette_llm.cassette.call import stored_calls
from pytest_cassette_llm.cassette.file_names import SUFFIX, imported_name
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.redaction.scrubber import scrubber_for
from pytest_cassette_llm.cassette.storage import find_cassettes
from pytest_cassette_llm.cli import parsers, reading
from pytest_cassette_llm.cli.git import changed_cassettes
from pytest_cassette_llm.cli.output import print_json, print_lines, progress_if_many
from pytest_cassette_llm.report import comparison, words
from pytest_cassette_llm.report.markdown import review
from pytest_cassette_llm.report.rows import Detail, call_rows
from pytest_cassette_llm.report.schema import CallRow, Comparison, totals_of
from pytest_cassette_llm.report.transcript import of_prompt
from pytest_cassette_llm.settings import Settings
from pytest_cassette_llm.wire.json_values import encode_sorted


class _File(NamedTuple):
    name: str
    path: Path
    label: str | None = None  # what an error calls a temporary copy


class _Likeness(NamedTuple):
    """What two files may have in common, the surest first. `None` is like nothing."""

    calls: bytes | None
    requests: bytes | None
    question: bytes | None  # what the user says in the first call
    name: str
    answers: bytes | None
    file_name: str
    parameters: str | None  # of a parametrised test


_Pair = tuple[_File | None, _File | None]


@dataclass
class _Outcome:
    compared: dict[str, Comparison] = field(default_factory=dict)
    moved: dict[str, str] = field(default_factory=dict)  # each new name, with the old one
    old_calls: list[CallRow] = field(default_factory=list)
    new_calls: list[CallRow] = field(default_factory=list)

    @property
    def differing(self) -> dict[str, Comparison]:
        return {
            name: found
            for name, found in self.compared.items()
            if found["changes"] or "changed_requests" in found
        }


def add_parser(commands: parsers.Commands) -> argparse.ArgumentParser:
    parser = parsers.new_parser(
        commands,
        "diff",
        "compare cassettes with a git commit's, or with others",
        "Show each edit of a prompt once, the answers that changed, and the change in tokens and "
        "cost. Ids, timestamps and the cut of a stream don't count. Exits with 1 if a request or "
        "an answer differs.",
        "diff --git main --markdown",
    )
    parser.usage = "%(prog)s [options] OLD NEW\n       %(prog)s [options] --git REF [PATH ...]"
    text = "two cassettes or two folders; with --git, where to look (default: this folder)"
    parsers.add_paths(parser, text, nargs="*")
    parser.add_argument("--git", metavar="REF", help="compare the working tree with this commit")
    parsers.add_json(parser, "the differences")
    parser.add_argument("--markdown", action="store_true", help="print them for a pull request")
    return parser


def run(args: argparse.Namespace) -> int:
    """Compare each pair of cassettes, print the differences, and return the exit code."""
    if args.json and args.markdown:
        raise CassetteError("--json and --markdown each take standard output. Give one of them.")
    reader = reading.TolerantReader()
    if args.git is None:
        outcome = _compare(_pairs_of_paths(args.paths, reader), reader, args.settings)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            old, new = changed_cassettes(args.git, args.paths or [Path()], Path(scratch))
            if not (old or new):
                reading.cassettes_in(args.paths or [Path()])
            pairs = _paired(_files(old, args.git), _files(new), reader)
            outcome = _compare(pairs, reader, args.settings)

    old_totals, new_totals = totals_of(outcome.old_calls), totals_of(outcome.new_calls)
    if args.json:
        print_json(
            {
                "totals": comparison.total_changes(outcome.compared.values()),
                "edits": comparison.all_edits(outcome.compared.values()),
                "usage": {"old": old_totals, "new": new_totals},
                "moved": outcome.moved,
                "files": [{"file": name, **found} for name, found in outcome.differing.items()],
            }
        )
    elif args.markdown:
        print(review(outcome.compared, old_totals, new_totals, len(outcome.moved)), end="")
    elif outcome.compared or not reader.unreadable:
        print_lines(_lines(outcome))
    return reader.exit_code(has_findings=bool(outcome.differing))


def _compare(pairs: list[_Pair], reader: reading.TolerantReader, settings: Settings) -> _Outcome:
    outcome = _Outcome()
    for old_file, new_file in progress_if_many(pairs, "Comparing"):
        old, new = (
            reader.read(file.path, file.label) if file else Contents([])
            for file in (old_file, new_file)
        )
        named = new_file or old_file
        if not (old and new and named):
            continue
        scrubber = scrubber_for(settings.secrets, old, new)
        played = []
        for contents, rows in (old, outcome.old_calls), (new, outcome.new_calls):
            calls = stored_calls(contents.exchanges)
            rows += call_rows(calls, settings, scrubber, Detail(costs=True))
            played.append([call._exchange for call in calls])
        found = comparison.compare(played[0], played[1], Matcher(settings.rules, scrubber))
        # A recording that was removed may share its name with one that has moved in.
        name = named.name
        if name in outcome.compared:
            name += " (as it was)"
        outcome.compared[name] = found
        if old_file and new_file and _as_ours(old_file.name) != _as_ours(new_file.name):
            outcome.moved[new_file.name] = old_file.name
    return outcome


def _lines(outcome: _Outcome) -> Iterator[tuple[str, str]]:
    comparisons = outcome.compared.values()
    for edit in comparison.all_edits(comparisons):
        yield f"{counted(edit['requests'], 'request')} changed at {edit['place']}", "bold"
        yield f"    - {edit['old']}", "red"
        yield f"    + {edit['new']}", "green"
    for name, found in outcome.differing.items():
        yield name, "bold"
        for line in comparison.describe_requests(comparison.unexplained([found])):
            yield f"  {line}", ""
        for number in found.get("accepted", ()):
            yield f"  accepted call {number}: stale, as it answers the earlier request", "yellow"
        yield from comparison.describe_changes(found["changes"])
        if found.get("edits") and not (found["changes"] or "accepted" in found):
            yield "  the same answers to changed requests", ""
    if outcome.moved:
        yield f"{counted(len(outcome.moved), 'cassette')} moved", ""
    yield comparison.tally(comparisons), ""
    totals = totals_of(outcome.old_calls), totals_of(outcome.new_calls)
    for name, was, now, change in words.usage_changes(*totals):
        if was != now:
            yield f"{name}: {was} before, {now} now" + (f" ({change})" if change else ""), ""


def _pairs_of_paths(paths: list[Path], reader: reading.TolerantReader) -> list[_Pair]:
    if len(paths) != 2:
        raise CassetteError("Give two cassettes or two folders, or a commit with --git REF.")
    old, new = paths
    before, after = (
        {path.relative_to(top).as_posix(): path for path in find_cassettes([top])} for top in paths
    )
    if old.is_dir() != new.is_dir():
        raise CassetteError(f"Of {old} and {new}, only one is a folder. Give two of a kind.")
    if not old.is_dir():
        return [(_File(str(new), old), _File(str(new), new))]
    if not before and not after:
        raise reading.no_cassette_in(paths)
    return _paired(_files(before), _files(after), reader)


def _files(paths: Mapping[str, Path], ref: str | None = None) -> list[_File]:
    return [_File(name, path, ref and f"{ref}:{name}") for name, path in paths.items()]


def _paired(old: list[_File], new: list[_File], reader: reading.TolerantReader) -> list[_Pair]:
    """Pair each file with the one that is most like it, or with `None` if there is none."""
    # Only digests are kept, and the files are read again, so that memory holds one pair.
    likeness: dict[_File, _Likeness] = {}
    unreadable = set()
    for file in progress_if_many(list(dict.fromkeys(old + new)), "Reading"):
        contents = reader.read(file.path, file.label)
        if contents is None:
            unreadable.add(file.name)
        else:
            likeness[file] = _likeness(file.name, contents)
    old, new = ([file for file in side if file.name not in unreadable] for side in (old, new))

    partner: dict[_File, _File] = {}
    for aspect in range(len(_Likeness._fields)):
        for needs_its_name in (True, False):
            taken = set(partner.values())
            waiting: dict[object, list[_File]] = {}
            for file in reversed(old):
                if file not in taken and likeness[file][aspect] is not None:
                    key = likeness[file][aspect], needs_its_name and file.name
                    waiting.setdefault(key, []).append(file)
            for file in new:
                alike = waiting.get((likeness[file][aspect], needs_its_name and file.name))
                if alike and file not in partner:
                    partner[file] = alike.pop()
    taken = set(partner.values())
    pairs: list[_Pair] = [(partner.get(file), file) for file in new]
    return pairs + [(file, None) for file in old if file not in taken]


def _likeness(name: str, contents: Contents) -> _Likeness:
    played = [exchange for exchange in contents.exchanges if not exchange.set_aside]
    requests = [
        call.request.url.encode() + encode_sorted(call.request.parts.value) for call in played
    ]
    answers = [call.response.content for call in played]
    # Without its time, an answer such as "yes" would be no sign of the same recording.
    dates = [call.recorded_at.encode() for call in played if call.recorded_at]
    opening = [passage for call in played[:1] for passage in of_prompt(call)]
    return _Likeness(
        _digest(requests + answers),
        _digest(requests),
        _digest(encode_sorted(passage.text) for passage in opening if passage.role == "user"),
        _as_ours(name),
        _digest(dates + answers) if dates else None,
        PurePosixPath(_as_ours(name)).name,
        played[0].case if played else None,
    )


def _digest(pieces: Iterable[bytes]) -> bytes | None:
    digests = b"".join(hashlib.sha256(piece).digest() for piece in pieces)
    return hashlib.sha256(digests).digest() if digests else None


def _as_ours(name: str) -> str:
    """Return a cassette's name, or for another recorder's file the name that `import` gives it."""
    path = PurePosixPath(name)
    return name if name.endswith(SUFFIX) else str(path.with_name(imported_name(path.name)))
