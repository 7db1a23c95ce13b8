"""The batches of OpenAI, Anthropic, Gemini and Mistral.

A batch is begun by one request, and its usage comes with a later one: as a sum on the finished
batch, or with each of its results. A result is a reply of one of the other protocols.
"""

from typing import Any

from msgspec.structs import replace

from pytest_cassette_llm.wire.json_values import Object, at, objects, string
from pytest_cassette_llm.wire.protocols import by_shape, openai_chat
from pytest_cassette_llm.wire.protocols.protocol import Protocol
from pytest_cassette_llm.wire.reply_builder import ReplyBuilder

_TERMS = {"processing": "batch"}
_ENDED = ("completed", "failed", "expired", "cancelled")


def read(document: Object, reply: ReplyBuilder) -> None:
    """Add to `reply` what a batch, or one line of its results, holds."""
    if "custom_id" in document or ("key" in document and "response" in document):
        _result(document, reply)
        return
    name = string(document.get("id") or document.get("name")) or ""
    reply.start(name.rpartition("/")[2] or None, document.get("model"))
    output = document.get("response") or at(document, "metadata", "output")  # Gemini
    results_file = string(
        document.get("output_file_id") or document.get("output_file") or at(output, "responsesFile")
    )
    if results_file:
        reply.results_id = results_file.rpartition("/")[2]

    fields = document.get("usage")
    if isinstance(fields, dict) and document.get("status") in _ENDED:
        charge = replace(openai_chat.charge_of(fields, _TERMS), is_sum=True)
        reply.report(charge, prompt_tokens=0)
    inline = at(output, "inlinedResponses", "inlinedResponses") or document.get("outputs")
    for result in objects(inline):
        _result(result, reply)


def _result(result: Object, reply: ReplyBuilder) -> None:
    """Add the charges of one request of the batch. One that failed has none."""
    response = result.get("response")
    answer: Any = at(result, "result", "message") or at(response, "body") or response
    if not isinstance(answer, dict):
        return
    one = ReplyBuilder()
    by_shape.read(answer, one)
    reply.start(None, one.model)
    bill = one.bill()
    if bill is None:
        return
    for charge in bill.charges:
        # The batch's rates take the place of a tier's.
        terms = {name: value for name, value in charge.terms.items() if name != "service_tier"}
        reply.charges.append(replace(charge, terms=terms | _TERMS, model=charge.model or one.model))


PROTOCOL = Protocol(
    name="batch",
    path=r"/batches|/batch/jobs|:(batchGenerateContent|asyncBatchEmbedContent)",
    required_fields=("input_file_id", "input_files", "requests", "batch"),
    poll_path=(
        r"/(?:batches|batch/jobs)/([^/:]+)(?:/results|[/:]cancel)?"
        r"|/files/([^/:]+)(?:/content|:download)"
    ),
    read=read,
    replies_in_json=False,
    usage_in_parts=True,
)
