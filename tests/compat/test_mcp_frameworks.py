"""Each framework calls an MCP tool over stdio. The model's part is scripted."""

import sys

from tests.support import mcp_server

SUITE = """
import os, sys
import agents, agents.mcp, openai, pydantic_ai, pydantic_ai.mcp
from fastmcp.client.transports import StdioTransport
from langchain_mcp_adapters.client import MultiServerMCPClient

pytestmark = pytest.mark.llm_cassette(mcp=True)
SERVER = {"command": os.environ["SERVER_PYTHON"], "args": [os.environ["SERVER_FILE"]]}

@pytest.fixture
def script(llm_cassette):
    llm_cassette.reply(tool_calls=[("look_up", {"order": "A1"})])

async def test_pydantic_ai(script):
    tools = pydantic_ai.mcp.MCPToolset(StdioTransport(**SERVER, keep_alive=False))
    agent = pydantic_ai.Agent("openai-chat:gpt-4o-mini", toolsets=[tools])
    assert "A1 is at stop 1" in (await agent.run("Where is A1?")).output

async def test_openai_agents(script):
    async with agents.mcp.MCPServerStdio(SERVER, client_session_timeout_seconds=60) as server:
        model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", openai.AsyncOpenAI())
        agent = agents.Agent("a", model=model, mcp_servers=[server])
        result = await agents.Runner.run(agent, "Where is A1?")
    assert "A1 is at stop 1" in str(result.new_items[1].output)

async def test_langchain():
    [tool] = await MultiServerMCPClient({"desk": {"transport": "stdio", **SERVER}}).get_tools()
    assert "A1 is at stop 1" in ask(str((await tool.ainvoke({"order": "A1"}))[0]["text"]))
"""


def test_the_frameworks_replay_with_no_server(project, monkeypatch):
    project.tests(SUITE)
    monkeypatch.setenv("SERVER_FILE", mcp_server.__file__)
    monkeypatch.setenv("SERVER_PYTHON", sys.executable)
    project.record(subprocess=True).assert_outcomes(passed=3)
    project.server.stop()
    monkeypatch.setenv("SERVER_PYTHON", "/no/such/folder/python")
    replayed = project.run(subprocess=True)
    replayed.assert_outcomes(passed=3)
    replayed.stdout.fnmatch_lines(["*3 calls replayed, 2 scripted; * MCP calls*"])
