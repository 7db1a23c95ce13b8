"""What the user declares as a variable. Reading the settings loads this module."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

# A preset for variables alone. In `llm_ignore_patterns`, `email` is a plain regex.
EMAIL = r"(?<![\w.+%-])[\w.+-]{1,64}(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,}"

CUSTOM = "value"  # The kind of every variable that is given as a regex.


class Variable(NamedTuple):
    """A pattern whose matches are left out of a cassette, and filled in from each run."""

    kind: str  # The name of a preset, or `CUSTOM`.
    pattern: re.Pattern[str]

    @property
    def is_private(self) -> bool:
        """Whether a value must be hidden. The other presets only say that it is new in each run."""
        return self.kind not in ("date", "time", "uuid", "tmp_path")


def has_a_private_value(name: str, variables: Iterable[Variable]) -> bool:
    """Return whether the parameters in a name such as `test_mail[ana@example.org]` hold one."""
    patterns = [variable.pattern for variable in variables if variable.is_private]
    ids = name.partition("[")[2].removesuffix("]")
    if not (patterns and ids):
        return False
    # pytest escapes what is not ASCII.
    unescaped = ids.encode("ascii", "backslashreplace").decode("unicode_escape", "replace")
    texts = [ids, unescaped, *unescaped.split("-")]
    return any(
        match[0] for pattern in patterns for text in texts for match in pattern.finditer(text)
    )


def with_hidden_parameters(name: str) -> str:
    """Return a test's or a fixture's name with a digest in place of its parameters."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{name.partition('[')[0]}[hidden-{digest}]"
