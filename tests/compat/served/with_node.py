import os
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("way", ["plain", "stream"])
@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_it(llm_server, check, protocol, way):
    command = ["node", os.environ["NODE_SCRIPT"], protocol, way, os.environ["PROMPT"]]
    text = subprocess.check_output(command, env=llm_server.env(), text=True).strip()
    Path(f"{protocol}-{way}.printed").write_text(text)
    check(text, protocol)
