"""This module fills in unset API keys, which a replay has no use for but SDKs insist on."""

import contextlib
import os
from collections.abc import Iterator

from pytest_cassette_llm.cassette.redaction.credentials import (
    KEY_VARIABLES,
    KEY_VARIABLES_WITHOUT_AWS,
    PLACEHOLDER,
)

_AWS_SIGN_IN_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_AWS_SIGN_IN_SETTINGS = (
    "aws_access_key_id",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_account_id",
)
_AWS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}


@contextlib.contextmanager
def placeholder_keys() -> Iterator[None]:
    """Put the placeholder in each unset key variable for the length of the block."""
    # An empty variable counts as unset, since that is how CI passes a secret that it lacks.
    values = {name: os.environ.get(name) for name in _variables_to_fill()}
    unset = {name: value for name, value in values.items() if not value}
    for name in unset:
        os.environ[name] = PLACEHOLDER
    try:
        yield
    finally:
        for name, value in unset.items():
            if os.environ.get(name) != PLACEHOLDER:
                continue  # The app has set it since, and keeps its own value.
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def headers_with_the_placeholder(headers: list[tuple[str, str]]) -> list[str]:
    """Return the names of the headers that send the placeholder as a credential."""
    # Providers set cookies that they don't need back, so a replayed one is no credential.
    return [name for name, value in headers if PLACEHOLDER in value and name.lower() != "cookie"]


def _variables_to_fill() -> list[str]:
    """Return the key variables. AWS's are left out if they would hide the user's own sign-in."""
    if _can_sign_in_to_aws():
        return list(KEY_VARIABLES_WITHOUT_AWS)
    return list(KEY_VARIABLES)


def _can_sign_in_to_aws() -> bool:
    """Return whether the environment or the profile in use gives AWS's SDKs credentials."""
    if any(os.environ.get(name) for name in _AWS_SIGN_IN_VARIABLES):
        return True
    paths = [os.path.expanduser(os.environ.get(name, path)) for name, path in _AWS_FILES.items()]
    paths = list(filter(os.path.isfile, paths))
    if not paths:
        return False
    import configparser  # It is slow to import, and CI has no such file.

    files = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError):
        files.read(paths)
    profile = os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or "default"
    sections = (profile, f"profile {profile}")
    return any(files.has_option(each, name) for each in sections for name in _AWS_SIGN_IN_SETTINGS)
