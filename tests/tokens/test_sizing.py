"""What the parts of a request cost when no earlier call has measured them."""

import base64
import random

import pytest

from pytest_cassette_llm.cassette.bodies import without_media
from pytest_cassette_llm.wire.protocols import find_protocol, read_prompt
from tests.support.histories import (
    FUNCTION,
    SCHEMA,
    SHAPES,
    TOOL,
    assistant,
    estimator,
    first_estimate,
    prompt,
    prompt_of,
    said,
    tool_use,
    turn,
    user,
    words,
)

BASE64 = base64.b64encode(random.Random(1).randbytes(30_001)).decode()
URL = "data:image/png;base64," + BASE64
SOURCE = {"type": "base64", "media_type": "image/png", "data": BASE64}
INLINE = {"mimeType": "image/png", "data": BASE64}
HI = [user("Hi")]
CLAUDE = {"model": "claude-sonnet-4-5", "path": "anthropic"}
MEDIA = [
    ("chat", user([{"type": "image_url", "image_url": {"url": URL}}])),
    ("chat", user([{"type": "input_audio", "input_audio": {"data": BASE64, "format": "wav"}}])),
    ("chat", {**user("Hi"), "images": [BASE64]}),
    ("responses", user([{"type": "input_file", "file_data": URL}])),
    ("anthropic", user([{"type": "document", "source": SOURCE}])),
    ("anthropic", tool_use("anthropic", [{"type": "image", "source": SOURCE}])[1]),
    ("gemini", {"parts": [{"inlineData": INLINE}]}),
    ("bedrock", user([{"image": {"format": "png", "source": {"bytes": BASE64}}}])),
]


def cost(messages=HI, **more):
    """Beyond a plain greeting to the same model."""
    same = {name: more[name] for name in ("model", "path") if name in more}
    return first_estimate(messages, **more).tokens - first_estimate(HI, **same).tokens


@pytest.mark.parametrize(("path", "message"), MEDIA)
def test_media_is_never_sized_as_text(path, message):
    estimate = first_estimate([message], path=path)
    assert (estimate.tokens < 20, estimate.lower_bound) == (True, "media")


@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_base64_as_a_tool_result_is_text(shape):
    estimate = first_estimate(tool_use(shape, BASE64), path=shape)
    assert (24_000 < estimate.tokens < 30_000, estimate.lower_bound) == (True, None)


@pytest.mark.parametrize(
    ("path", "message", "more"),
    [
        *((*case, {}) for case in MEDIA),
        ("gemini", tool_use("gemini", INLINE)[1], {}),
        ("bedrock", user([{"toolResult": {"content": [{"json": {"files": [URL]}}]}}]), {}),
        ("anthropic", assistant([{"type": "tool_use", "name": "see", "input": {"url": URL}}]), {}),
        ("anthropic", user([{"type": "document", "source": SOURCE | {"type": "text"}}]), {}),
        ("chat", HI[0], {"tools": [{"function": FUNCTION | {"parameters": {"enum": [URL]}}}]}),
        ("chat", HI[0], {"documents": [{"url": URL}]}),
        ("ollama", HI[0], {"prompt": "Hi", "images": [BASE64]}),
    ],
)
@pytest.mark.parametrize("name", ["usage-history", "chars4"])
def test_stored_media_is_estimated_as_the_base64_that_it_stands_for(name, path, message, more):
    sent = prompt([message], path=path, **more)
    stored = prompt_of(without_media(sent.body), path)
    assert "bytes sha256:" in str(stored.body)
    results = []
    for learned in sent, stored:
        learner = estimator(name)
        results.append(learner.estimate(learned))
        learner.learn(learned, 900)
        results += [learner.estimate(sent), learner.estimate(stored)]
    assert results[0] == results[3]
    assert len({*results[1:3], *results[4:]}) == 1


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_one_conversation_costs_about_the_same(shape):
    def tokens(form):
        return first_estimate(turn(form, words(100), words(100), words(100)), "m", form).tokens

    assert tokens(shape) == pytest.approx(tokens("chat"), rel=0.03)
    assert tokens(shape) > 300


@pytest.mark.parametrize(
    ("reason", "messages", "more"),
    [
        ("stored state", HI, {"previous_response_id": "resp_1"}),
        ("stored state", HI, {"cachedContent": "cachedContents/1"}),
        ("stored state", HI, {"prompt": {"id": "pmpt_1"}}),
        ("stored state", [{"type": "item_reference", "id": "1"}], {}),
        ("stored state", [{"type": "reasoning", "id": "rs_1", "summary": []}], {}),
        ("server tools", HI, {"tools": [{"type": "web_search"}]}),
        ("server tools", HI, {"tools": [{"googleSearch": {}}]}),
        ("server tools", HI, {"web_search_options": {}}),
        ("server tools", HI, {"model": "groq/compound"}),
        ("server tools", [assistant([{"type": "server_tool_use"}, {"type": "image"}])], {}),
        ("server tools", [user([{"type": "document", "citations": {"enabled": True}}])], {}),
        (None, HI, {"previous_response_id": None, "tools": [TOOL], "prompt": []}),
    ],
)
def test_what_makes_a_lower_bound(reason, messages, more):
    for name in "usage-history", "chars4":
        estimate = estimator(name).estimate(prompt(messages, path="responses", **more))
        assert estimate.lower_bound == reason


def test_a_servers_summary_stands_for_what_came_before():
    summary = {"type": "compaction", "encrypted_content": "g" * 900}
    assert cost([user(words(500)), summary, *HI], path="responses") == 0


def test_the_tool_preamble_is_the_models_own():
    def preamble(model, **more):
        return cost(model=model, path="anthropic", tools=[FUNCTION], **more)

    assert preamble("claude-3-haiku") < preamble("claude-sonnet-4-0") < preamble(CLAUDE["model"])
    assert preamble("us.anthropic.claude-sonnet-4-5-20250929-v1:0") == preamble(CLAUDE["model"])
    assert preamble(CLAUDE["model"], tool_choice={"type": "any"}) > preamble(CLAUDE["model"]) + 80
    assert cost(tools=[TOOL]) < cost(tools=[TOOL], tool_choice=TOOL) < 60


@pytest.mark.parametrize(
    ("name", "same"), [("ollama/qwen3", "qwen3"), ("DeepSeek-R1-Distill-Llama-70B", "deepseek-r1")]
)
def test_a_model_is_in_one_family(name, same):
    assert first_estimate(HI, name) == first_estimate(HI, same)


def test_a_tokenizer_change_within_a_family():
    old, new = (cost([user(words(900))], model=f"claude-opus-4-{n}") for n in (6, 7))
    assert new > 1.2 * old


@pytest.mark.parametrize(
    "more",
    [
        {"response_format": {"json_schema": {"name": "Place", "schema": SCHEMA}}},
        {"path": "responses", "text": {"format": {"schema": SCHEMA, "strict": True}}},
        {**CLAUDE, "output_config": {"format": {"schema": SCHEMA}}},
        {**CLAUDE, "output_format": {"schema": SCHEMA}},
        {**CLAUDE, "outputConfig": {"textFormat": {"structure": {"jsonSchema": {"schema": "{}"}}}}},
        {"model": "gemini-2.0-flash", "generationConfig": {"responseSchema": SCHEMA}},
        {**CLAUDE, "thinking": {"type": "enabled"}},
        {**CLAUDE, "additionalModelRequestFields": {"thinking": {"type": "enabled"}}},
    ],
)
def test_schemas_and_thinking_add_to_the_prompt(more):
    assert cost(**more) > 0


@pytest.mark.parametrize(
    "part",
    [
        {"description": "Where it is"},
        {"enum": ["north", "south"]},
        {"anyOf": [{"type": "string"}, {"type": "null"}]},
        {"items": {"$ref": "#/$defs/Place"}},
        {"title": "Place"},
        {"default": "Paris"},
        {"additionalProperties": False},
        {"maxLength": 9},
    ],
)
def test_each_part_of_a_schema_costs(part):
    def with_property(schema):
        return cost(tools=[{"name": "go", "input_schema": {"properties": {"a": schema}}}], **CLAUDE)

    assert with_property(part) > with_property({})


def test_tools_are_read_in_each_wrapping():
    spec = {"name": "weather", "description": FUNCTION["description"]}
    spec["inputSchema"] = {"json": SCHEMA}
    wrapped = [[{"functionDeclarations": [FUNCTION]}], [{"toolSpec": spec}, {"cachePoint": {}}]]
    assert {cost(tools=tools) for tools in wrapped} == {cost(tools=[TOOL])}


def test_a_deferred_tool_costs_once_it_is_loaded():
    tools = [FUNCTION, {"name": "far", "description": words(300), "defer_loading": True}]
    loading = tool_use("anthropic", [{"type": "tool_reference", "tool_name": "far"}])
    assert cost(tools=tools, **CLAUDE) < cost(tools=tools[:1], **CLAUDE) + 50
    assert cost(loading, tools=tools, **CLAUDE) > cost(tools=tools, **CLAUDE) + 300
    added = {"type": "additional_tools", "tools": tools[1:]}
    assert cost([added], path="responses") > 250


def test_parallel_calls_have_framing_of_their_own():
    [call] = tool_use("chat", "")[0]["tool_calls"]
    one, two, three = (cost([{"role": "assistant", "tool_calls": [call] * n}]) for n in (1, 2, 3))
    assert two - one > three - two + 5


def test_old_thinking_between_tags_costs_only_where_the_template_keeps_it():
    history = [*HI, assistant(f"<think>{words(300)}</think>Hello"), *HI]
    assert cost(history, model="qwen3-32b") < 30 < 280 < cost(history)
    assert estimator("chars4").estimate(prompt(history)).tokens == 2 + (1799 + 20 + 3) // 4


def test_only_one_format_of_geminis_signature_is_billed():
    def signed(signature):
        call, result = tool_use("gemini", "Sun")
        call["parts"][0]["thoughtSignature"] = signature
        return cost([said("gemini", "user", "Hi"), call, result], model="gemini-3", path="gemini")

    assert signed("C" * 2000) < 50 < 300 < signed("E" * 2000)


@pytest.mark.parametrize(
    "message",
    [
        {**user("Hi"), "name": words(50)},
        {"role": "assistant", "function_call": {"name": "go", "arguments": words(50)}},
        {"type": "custom_tool_call", "name": "go", "input": words(50)},
        {"type": "tool_search_call", "execution": "client", "arguments": {"for": words(50)}},
        user([{"guardContent": {"text": {"text": words(50)}}}, {"cachePoint": {}}]),
        user([{"type": "unheard_of", "content": [{"type": "text", "text": words(50)}]}]),
    ],
)
def test_text_is_found_in_rarer_places(message):
    assert 45 < cost([message]) < 70


def test_embeddings_have_no_framing():
    model = {"model": "text-embedding-3-small", "path": "embeddings"}
    assert first_estimate([[1, 2, 3], [4]], **model).tokens == 4
    assert first_estimate(["plain words here"], **model).tokens == 3


@pytest.mark.parametrize(
    ("model", "marks"),
    [("qwen2.5-7b", 0), ("gpt-oss-20b", 0), ("gemini-embedding-001", 0), ("llama-3.1-8b", 1)],
)
@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/completions", "/completion"])
def test_a_raw_text_has_no_chat_template(model, marks, path):
    url, field = f"http://localhost{path}", "input" if "embed" in path else "prompt"
    asked = read_prompt(
        find_protocol("POST", url), url, {"model": model, field: "plain words here"}
    )
    assert estimator().estimate(asked).tokens == 3 + marks


def test_chars4_is_summed_over_the_messages():
    history = [{"role": "system", "content": "12345"}, user("1"), assistant("1234")]
    assert estimator("chars4").estimate(prompt(history, tools=[TOOL])).tokens == 2 + 1 + 1
