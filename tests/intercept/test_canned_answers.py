"""What a replay gives in place of keys and tokens. No test here names a server but its own."""

import json
import os

import pytest

from pytest_cassette_llm import CassetteMiss, use_cassette
from pytest_cassette_llm.cassette.redaction.credentials import PLACEHOLDER
from pytest_cassette_llm.recorder.handler import RequestHead
from pytest_cassette_llm.recorder.placeholders import placeholder_keys
from pytest_cassette_llm.recorder.side_traffic import canned_answer
from tests.support.stacks import STACKS, send


@pytest.fixture
def aws_home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("credentials", "[default]\naws_access_key_id = mine", None),
        ("config", "[default]\nsso_account_id = 1", None),
        ("config", "[default]\nregion = eu-west-1\n[profile other]\nrole_arn = a", PLACEHOLDER),
    ],
)
def test_placeholder_keys_hide_no_aws_profile(aws_home, name, text, key):
    (aws_home / name).write_text(text)
    with placeholder_keys():
        assert os.environ.get("AWS_ACCESS_KEY_ID") == key


@pytest.mark.parametrize("library", ["httpx", "requests", "aiohttp"])
def test_a_request_that_passes_through_goes_without_a_placeholder_key(tape, library):
    headers = {"Authorization": f"Bearer {PLACEHOLDER}", "x-other": "kept"}
    with use_cassette(tape.path):
        STACKS[library](f"{tape.server.url}/bucket/a.txt", b"", method="GET", headers=headers)
    [seen] = tape.server.seen
    assert (seen.headers.get("authorization"), seen.headers["x-other"]) == (None, "kept")


def test_a_url_with_a_placeholder_key_does_not_pass_through(tape):
    with pytest.raises(CassetteMiss, match="a key of its own"), use_cassette(tape.path):
        send(f"{tape.server.url}/bucket/a.txt?key={PLACEHOLDER}", b"", method="GET")
    assert not tape.server.seen


@pytest.mark.parametrize(
    ("method", "url", "is_side_traffic"),
    [
        ("POST", "https://otel.example.test/v1/metrics", False),
        ("GET", "https://otel.example.test/v1/metrics", False),
        ("POST", "https://api.smith.langchain.com/runs/multipart", True),
        ("POST", "https://api.smith.langchain.com/runs/query", False),
        ("GET", "https://api.smith.langchain.com/commits/me/prompt/latest", False),
        ("POST", "https://us.i.posthog.com/batch/", True),
        ("POST", "https://us.i.posthog.com/flags/", False),
    ],
)
def test_telemetry_is_only_an_upload(method, url, is_side_traffic):
    assert (canned_answer(RequestHead(method, url, []), b"") is not None) == is_side_traffic


def test_azures_managed_identity_gets_the_fields_that_it_reads():
    url = "http://identity.example.test/metadata/identity/oauth2/token?resource=vault"
    answer = json.loads(canned_answer(RequestHead("GET", url, []), b"").content)
    assert (answer["access_token"], answer["resource"]) == (PLACEHOLDER, "vault")
    assert answer["expires_in"] == 1
    assert "id_token" not in answer


def test_googles_id_token_and_account_look_up(tape):
    client = pytest.importorskip("google.oauth2._client")
    from google.auth.transport.requests import Request

    account = f"{tape.server.url}/computeMetadata/v1/instance/service-accounts/default/"
    with tape.replay():
        token, _, _ = client.id_token_jwt_grant(Request(), f"{tape.server.url}/token", b"made-up")
        assert "@" in json.loads(send(account, b"", method="GET").content)["email"]
    assert PLACEHOLDER in token


def test_an_anthropic_profile_on_disk_is_left_alone(tape, tmp_path, monkeypatch):
    pytest.importorskip("anthropic.lib.credentials._providers")
    import anthropic

    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    config, login = tmp_path / "configs" / "work.json", tmp_path / "credentials" / "work.json"
    saved = {"type": "oauth_token", "access_token": "a", "refresh_token": "r", "expires_at": 1}
    sign_in = {"type": "user_oauth", "client_id": "made-up"}
    for path, value in (
        (config, {"base_url": tape.server.url, "authentication": sign_in}),
        (login, saved),
    ):
        path.parent.mkdir(mode=0o700)
        path.write_text(json.dumps(value))
        path.chmod(0o600)

    def ask(**credentials):
        with anthropic.Anthropic(base_url=tape.server.url, **credentials) as client:
            messages = [{"role": "user", "content": "Hi"}]
            return client.messages.create(model="m", max_tokens=9, messages=messages).content

    with tape.record():
        live = ask(api_key="made-up")
    with tape.replay():
        assert ask(profile="work") == live
    assert json.loads(login.read_text("utf-8")) == saved


def test_aws_single_sign_on_works_and_leaves_its_file_cache_empty(tape, aws_home):
    session = pytest.importorskip("botocore.session").Session()
    from botocore import credentials, utils

    def client(service, config):
        return session.create_client(service, config=config, endpoint_url=tape.server.url)

    fetcher = credentials.SSOCredentialFetcher(
        *("https://start.example.test", "us-east-1", "role", "1", client),
        token_loader=lambda url: {"accessToken": "made-up", "expiresAt": "2999-01-01T00:00:00Z"},
        cache=utils.JSONFileCache(str(aws_home / "cache")),
    )
    with tape.replay():
        renewed = credentials.DeferredRefreshableCredentials(fetcher.fetch_credentials, "sso")
        assert renewed.get_frozen_credentials().access_key == PLACEHOLDER
    assert not (aws_home / "cache").exists()


def test_msals_persistent_cache_gets_no_placeholder(tape, tmp_path):
    extensions = pytest.importorskip("msal_extensions")
    cache = extensions.PersistedTokenCache(extensions.FilePersistence(str(tmp_path / "cache")))
    with tape.replay():
        for token in "a real one", PLACEHOLDER:
            event = {"scope": [token], "token_endpoint": "https://login.example.test/tenant/token"}
            cache.add({**event, "client_id": "app", "response": {"access_token": token}})
    saved = (tmp_path / "cache").read_text("utf-8")
    assert ("a real one" in saved, PLACEHOLDER in saved) == (True, False)


def test_hugging_face_gets_a_key_for_inference_and_none_for_downloads(tape, monkeypatch):
    common = pytest.importorskip("huggingface_hub.inference._providers._common")
    monkeypatch.setattr(common, "get_token", lambda: None)
    with tape.replay():
        assert (common.get_token(), os.environ.get("HF_TOKEN")) == (PLACEHOLDER, None)


def test_a_trace_that_names_a_model_reaches_a_local_agent(tape):
    with use_cassette(tape.path):
        send(f"{tape.server.url}/api/v2/spans", {"spans": [{"meta": {"model": "gpt-4o-mini"}}]})
    assert len(tape.server.seen) == 1
