"""Find and read the cassettes that a command was given."""

from collections.abc import Sequence
from pathlib import Path

from pytest_cassette_llm._errors import CassetteError
from pytest_cassette_llm.cassette.model import Contents
from pytest_cassette_llm.cassette.open_log import note_opened
from pytest_cassette_llm.cassette.storage import (
    find_cassettes,
    path_to_show,
    read_file,
    unread_recording_in,
)
from pytest_cassette_llm.cli import output


def cassettes_in(paths: Sequence[Path]) -> list[Path]:
    """Return the cassettes in these files and folders. It is an error if there is none."""
    found = find_cassettes(paths)
    if not found:
        raise no_cassette_in(paths)
    return found


def no_cassette_in(paths: Sequence[Path], advice: str = "Check the path") -> CassetteError:
    """Return the error for folders with no cassette, which names another tool's files in them."""
    for folder in paths:
        unread = unread_recording_in(folder)
        if unread:
            advice = "Found {}, but {}".format(*unread)
            break
    return CassetteError(f"Found no cassette in {', '.join(map(str, paths))}. {advice}.")


class TolerantReader:
    """Reports and counts damaged files, so that a command can go on to the others."""

    def __init__(self) -> None:
        self.unreadable = 0

    def read(self, path: Path, label: str | None = None) -> Contents | None:
        """Return what the file holds, or print why it can't be read and return `None`.

        `label` is what the message calls a file that is only a temporary copy.
        """
        try:
            note_opened(path)  # A test may run the command on a cassette that it keeps.
            return read_file(path)
        except CassetteError as error:
            output.print_error(
                str(error).replace(path_to_show(path), label) if label else str(error)
            )
            self.unreadable += 1
            return None

    def exit_code(self, has_findings: bool = False) -> int:
        """Return the command's exit code, in which an unreadable file outranks a finding."""
        if self.unreadable:
            return output.EXIT_BAD_INPUT
        if has_findings:
            return output.EXIT_FINDINGS
        return output.EXIT_FINE
