"""The key variables that an app sees while a cassette is on.

A replay has no use for a key, but SDKs insist on one, and apps pick a provider by which are set. So
it shows the app those that were set while recording, with the placeholder in any that is unset now,
and takes the others away.

The environment is one for all threads, and blocks may overlap. So each block makes a claim, and the
environment is worked out from all the claims whenever one comes or goes. Blocks side by side add
up, and an exact claim overrules those of the blocks around it.
"""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence, Set
from contextvars import ContextVar

import msgspec

from pytest_cassette_llm.cassette.key_variables import (
    AWS_KEYS,
    PROVIDER_CREDENTIALS,
    SHARED_CREDENTIALS,
    common_keys,
    guess_keys,
    shared_keys_for,
    usual_keys,
)
from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER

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


class _Claim(msgspec.Struct, eq=False):
    filled: Set[str]
    """The variables that must hold something."""
    allowed: Set[str] | None
    """Of an exact claim, the only ones of `PROVIDER_CREDENTIALS` that may."""
    around: "Sequence[_Claim]"
    is_for_any_client: bool


class _Change(msgspec.Struct):
    real: str | None
    shown: str | None


_lock = threading.RLock()
_claims: list[_Claim] = []
_claims_here: ContextVar[Sequence[_Claim]] = ContextVar("llm_cassette_keys", default=())
_changes: dict[str, _Change] = {}


def keys_in_use() -> set[str]:
    """Return the names of the key variables that hold a real value."""
    names = PROVIDER_CREDENTIALS | SHARED_CREDENTIALS
    return {name for name in names if os.environ.get(name, "") not in ("", PLACEHOLDER)}


def recorded_keys(calls: Sequence[Exchange]) -> contextlib.AbstractContextManager[None]:
    """Show the app, during the block, the key variables with which `calls` were recorded."""
    if not calls and _claims and all(claim.is_for_any_client for claim in _claims):
        return contextlib.nullcontext()  # The whole run has its placeholders.
    noted = [(call.recorded_at or "", call.keys) for call in calls if call.keys is not None]
    called = shared_keys_for(calls)
    aws = called & AWS_KEYS  # A profile may have stood in for them while recording.
    if noted:
        # The run that made the latest call replayed the others, so its keys did for them all.
        keys = set(max(noted)[1])
        if "HF_TOKEN" not in called:
            keys.discard("HF_TOKEN")  # It would hide the saved login that opens gated downloads.
        return _claimed(keys | aws, allowed=keys)
    if guess := guess_keys(calls):
        needed, possible = guess
        return _claimed(needed | aws, allowed=possible)
    return _claimed(common_keys(os.environ) | aws)


def placeholder_keys() -> contextlib.AbstractContextManager[None]:
    """Give each provider a key during the block, for an app that may build any client."""
    return _claimed(usual_keys(os.environ) | AWS_KEYS, is_for_any_client=True)


def real_keys() -> contextlib.AbstractContextManager[None]:
    """Show the app the user's own key variables during the block, whatever is on around it."""
    return _claimed(set(), allowed=PROVIDER_CREDENTIALS)


def headers_with_the_placeholder(headers: list[tuple[str, str]]) -> list[str]:
    """Return the names of the headers that send the placeholder as a credential."""
    # Providers set cookies that they don't need back, so a replayed one is no credential.
    return [name for name, value in headers if PLACEHOLDER in value and name.lower() != "cookie"]


@contextlib.contextmanager
def _claimed(
    filled: Set[str], allowed: Set[str] | None = None, *, is_for_any_client: bool = False
) -> Iterator[None]:
    with _lock:
        if filled & AWS_KEYS and _can_sign_in_to_aws():
            filled = filled - AWS_KEYS  # They would hide the sign-in from the user's own buckets.
        around = [claim for claim in _claims_here.get() if claim in _claims]
        claim = _Claim(filled, allowed, around, is_for_any_client)
        _claims.append(claim)
        _claims_here.set([*around, claim])
        _update_the_environment()
    try:
        yield
    finally:
        with _lock:
            _claims.remove(claim)
            _update_the_environment()


def _update_the_environment() -> None:
    overruled = {outer for claim in _claims if claim.allowed is not None for outer in claim.around}
    claims = [claim for claim in _claims if claim not in overruled]
    filled = {name for claim in claims for name in claim.filled}
    exact = [claim.allowed for claim in claims if claim.allowed is not None]
    hidden = PROVIDER_CREDENTIALS.difference(filled, *exact) if exact else frozenset()
    for name in {*filled, *hidden, *_changes}:
        now, change = os.environ.get(name), _changes.pop(name, None)
        if change and now != change.shown:
            continue  # The app has set it since, and keeps its own value.
        shown = real = change.real if change else now
        # An empty variable counts as unset, since that is how CI passes a secret that it lacks.
        if name in filled and not real:
            shown = PLACEHOLDER
        elif name in hidden and real:
            shown = None
        if shown != real:
            _changes[name] = _Change(real, shown)
        if shown is None and now is not None:
            del os.environ[name]
        elif shown is not None and shown != now:
            os.environ[name] = shown


def _can_sign_in_to_aws() -> bool:
    """Return whether the environment or the profile in use gives AWS's SDKs credentials."""
    if any(os.environ.get(name, "") not in ("", PLACEHOLDER) for name in _AWS_SIGN_IN_VARIABLES):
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
    return any(files.has_option(part, name) for part in sections for name in _AWS_SIGN_IN_SETTINGS)
