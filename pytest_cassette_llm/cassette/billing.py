"""Decide what each call adds to the bill. Every sum of tokens or cost goes through this module.

A call is one of three things:

- Counted: its reply says what was used.
- Free: it went to no provider or to an endpoint that costs nothing, or the provider refused it.
- Unknown: anything else. A limit that covers such a call can't be checked.

Work that runs in the background, as a batch does, is begun by one call and reported by later ones.
It is counted with the first call that reports it. Until then the call that began it is unknown.
Likewise, a recorded batch of embeddings is counted whole with the first call that draws on it.
"""

import re
from collections.abc import Iterable

import msgspec

from pytest_cassette_llm.cassette.model import Exchange, Request
from pytest_cassette_llm.wire.endpoints import may_be_billed
from pytest_cassette_llm.wire.events import Usage, total
from pytest_cassette_llm.wire.reply_reader import is_last_frame

# With these errors, of any HTTP library, no connection was made, so no request was received.
_CONNECT_ERRORS = (
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"),
    *("NewConnectionError", "NameResolutionError", "ConnectTimeoutError", "ConnectionTimeoutError"),
    *("ClientConnectorError", "ClientConnectorDNSError", "ClientConnectorCertificateError"),
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError"),
)
# An error names itself at the start of its frame, in every protocol.
_ERROR_FRAME = re.compile(rb'"error"(?!: ?null)|error:|: ?error|Exception')
_FRAME_START = 200
_UNFINISHED = "no usage: it began work in the background, whose result was not fetched"


class Entry(msgspec.Struct):
    """What one call adds to the bill. With neither `is_counted` nor `unknown`, it is free."""

    exchange: Exchange
    is_counted: bool = False
    unknown: str | None = None
    """Why some or all of what the call used is not known."""
    batches: list["Entry"] | None = None
    """For embeddings that were put together, the batches that no earlier call has drawn on."""

    @property
    def is_free(self) -> bool:
        """Whether the call is known to add nothing."""
        return not self.is_counted and self.unknown is None

    @property
    def usage(self) -> Usage | None:
        """The tokens that count with this call."""
        if self.batches is not None:
            return total(batch.usage for batch in self.batches) if self.batches else Usage()
        return self.exchange.usage if self.is_counted else None


class Account:
    """The calls so far, as far as is needed to count everything once."""

    def __init__(self) -> None:
        self._counted: set[str] = set()
        self._waiting: dict[str, list[Entry]] = {}
        self._work_of_file: dict[str, str] = {}
        self._drawn_on: set[Exchange] = set()

    def add(self, exchange: Exchange) -> Entry:
        """Return the entry of the next call. A later call may settle one that is unknown."""
        if exchange.drawn_from:
            return self._add_embeddings(exchange)
        protocol = exchange.protocol
        if protocol is None and exchange.polled_id is not None:
            return self._add_poll(exchange, exchange.polled_id)
        entry = entry_of(exchange)
        if protocol is None or protocol.poll_path is None or entry.is_free:
            return entry
        if exchange.bill:
            self._counted.update(exchange.bill.ids)
        elif exchange.reply.ids:
            work = exchange.reply.ids[0]
            self._counted.discard(work)
            self._waiting.setdefault(work, []).append(entry)
        return entry

    def _add_embeddings(self, exchange: Exchange) -> Entry:
        batches = [entry_of(batch) for batch in exchange.drawn_from if batch not in self._drawn_on]
        self._drawn_on.update(exchange.drawn_from)
        unknown = next(filter(None, (batch.unknown for batch in batches)), None)
        return Entry(exchange, True, unknown, batches)

    def _add_poll(self, exchange: Exchange, polled: str) -> Entry:
        work = self._work_of_file.get(polled, polled)
        # After its own id, a batch gives that of the file with its results.
        names = {work, *exchange.reply.ids[1:]}
        self._work_of_file.update(dict.fromkeys(names, work))
        if exchange.bill is None or exchange.response.problem or is_cut_short(exchange):
            return Entry(exchange)
        is_new = self._counted.isdisjoint(names)
        self._counted.update(names)
        for entry in self._waiting.pop(work, []):
            entry.unknown = None
        return Entry(exchange, is_counted=is_new)


def entries(exchanges: Iterable[Exchange]) -> list[Entry]:
    """Return what each of these calls adds to their common bill."""
    account = Account()
    return [account.add(exchange) for exchange in exchanges]


def total_usage(exchanges: Iterable[Exchange]) -> Usage | None:
    """Return the tokens that these calls used, or `None` if any is unknown or none has a count."""
    billed = entries(exchanges)
    if any(entry.unknown for entry in billed):
        return None
    return total(entry.usage for entry in billed)


def entry_of(exchange: Exchange) -> Entry:
    """Return what a call adds to the bill, if it is taken alone."""
    if exchange.bill is None or exchange.missing_count:
        if _is_free(exchange):
            return Entry(exchange)
        return Entry(exchange, unknown=no_usage(exchange))
    if is_cut_short(exchange):
        return Entry(exchange, True, "the stream ended early, so its counts are not final")
    return Entry(exchange, True)


def is_billable(request: Request) -> bool:
    """Return whether a provider may charge for a request."""
    return may_be_billed(request.method, request.url, request.parts.fields)


def _is_free(exchange: Exchange) -> bool:
    """Return whether a call that has no usage is known to cost nothing."""
    if exchange.scripted or exchange.is_mcp:
        return True
    if exchange.bill:
        return False
    response = exchange.response
    if response.status is not None:
        # The provider refused the request, or sent it on to another address.
        was_taken = response.status < 300
    else:
        # A call that timed out or was cancelled may well have been answered, and billed.
        was_taken = response.failure is None or response.failure.type not in _CONNECT_ERRORS
    return not (was_taken and is_billable(exchange.request))


def is_cut_short(exchange: Exchange) -> bool:
    """Return whether a reply broke off before the model had finished."""
    response = exchange.response
    if not (response.cut or response.failure or _lacks_its_end(exchange)):
        # The last frame is looked at first, which spares decoding the stream in nearly all cases.
        chunks = response.chunks
        if len(chunks) < 2 or not _ERROR_FRAME.search(chunks[-1], 0, _FRAME_START):
            return False
        if not exchange.reply.error:
            return False
    return exchange.reply.finish_reason is None


def _lacks_its_end(exchange: Exchange) -> bool:
    """Return whether a streamed answer may have been closed early with no error, by a proxy."""
    protocol, response = exchange.protocol, exchange.response
    if not (protocol and protocol.sections and response.framing and response.chunks):
        return False
    return not (exchange.is_embedding or is_last_frame(response.chunks[-1], protocol))


def no_usage(exchange: Exchange) -> str:
    """Return why a call has no token count, with the cure where there is one."""
    protocol, response = exchange.protocol, exchange.response
    if exchange.scripted:
        return "no usage: the answer was scripted"
    if exchange.missing_count:
        return f"no usage: the provider reported no {exchange.missing_count} tokens"
    if exchange.bill and exchange.usage is None:
        return "no usage: the call is not billed in tokens"
    if protocol is None:
        return "no usage: not a known LLM protocol"
    if response.problem:
        return "no usage: the call failed"
    if response.status is None:
        return "no usage: the call was cancelled before its answer came"
    if response.cut:
        return "no usage: the stream was closed early"
    if exchange.reply.error:
        return "no usage: the reply is an error, or can't be read"
    if protocol.poll_path and exchange.reply.ids and exchange.reply.finish_reason is None:
        return _UNFINISHED
    if response.framing and protocol.usage_advice:
        advice = protocol.usage_advice(exchange.request.parts)
        if advice:
            return f"no usage: {advice}"
    return "no usage: the provider reported none"
