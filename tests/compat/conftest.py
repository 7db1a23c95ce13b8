from pathlib import Path

import pytest

from tests.support import more_replies, replies

SUITES = Path(__file__).parent / "suites"
# The SDKs' own downloads, telemetry and look-ups of credentials.
SWITCHED_OFF = {
    "AWS_CONFIG_FILE": "none",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": "none",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_RUST": "0",
    "MISTRAL_SDK_TELEMETRY": "false",
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def always_with_usage(body, text, tokens):
    """Mistral and Groq report a stream's usage unasked."""
    return replies.openai_chat({**body, "stream_options": {"include_usage": True}}, text, tokens)


@pytest.fixture
def _imported():
    """These runs are subprocesses, so nothing is gained by importing ahead."""


@pytest.fixture
def project(project, monkeypatch):
    for name, value in {**SWITCHED_OFF, "STAND_IN": project.server.url}.items():
        monkeypatch.setenv(name, value)
    # cassetter is on in every run, and it can't be loaded beside pytest-recording.
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:recording")
    project.server.by_path |= {**more_replies.BY_PATH, "/chat/completions": always_with_usage}
    project.ini("asyncio_mode = auto")
    project.file("conftest.py", (SUITES / "fixtures.py").read_text("utf-8"))
    return project
