import json
import subprocess
import sys

from pytest_cassette_llm._wording import command_line


def test_a_command_that_is_pasted_into_the_shell_gets_its_words_back():
    words = ["a.py::test[a b]", "a&b|c>d", "it's", 'say "a&b"', "C:\\a b\\", '\\"', "é,^", ""]
    code = "import json, sys; print(json.dumps(sys.argv[1:]))"
    line = command_line([sys.executable, "-S", "-c", code, *words])
    assert json.loads(subprocess.check_output(line, shell=True)) == words
