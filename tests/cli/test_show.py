import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.calls import assistant, chat, exchange, save, system, user
from tests.support.platforms import needs_git

FIRST = [system("Be brief."), user("One?\r\ncall 2")]


def test_a_transcript(cli, tmp_path):
    second = chat([*FIRST, assistant("Yes."), user("Two?")], stream=True)
    save(tmp_path / "a.llm.json", exchange(chat(FIRST), "Yes."), exchange(second, "No."))
    assert cli("show", "a.llm.json").out == textwrap.dedent("""\
        call 1  gpt-4o-mini  POST https://api.openai.com/v1/chat/completions
          > system
              Be brief.
          > user
              One?
              call 2
          < assistant
              Yes.
          stop; 31 tokens in, 7 out

        call 2  gpt-4o-mini  POST https://api.openai.com/v1/chat/completions
          settings: stream=true
          (3 blocks as in call 1)
          > user
              Two?
          < assistant
              No.
          stop; no usage

        """)
    assert cli("show", ".").out.startswith("==> a.llm.json <==\ncall 1")
    [file] = cli("show", ".", "--json").json["files"]
    assert [call["answer"][0]["text"] for call in file["calls"]] == ["Yes.", "No."]


@needs_git
def test_as_a_git_textconv(tmp_path):
    def git(*args):
        return subprocess.check_output(["git", *args], cwd=tmp_path, text=True)

    git("init", "-q")
    git(
        "config",
        "diff.llm.textconv",
        f"'{Path(sys.executable).as_posix()}' -m pytest_cassette_llm show",
    )
    (tmp_path / ".gitattributes").write_text("*.llm.json diff=llm\n")
    save(tmp_path / "a.llm.json", exchange(answer="Paris", at="2025-01-01T00:00:00Z"))
    git("add", ".")
    save(tmp_path / "a.llm.json", exchange(answer="Lyon", at="2026-01-01T00:00:00Z"))
    assert git("diff", "-U0", "--no-color").splitlines()[5:] == ["-      Paris", "+      Lyon"]
