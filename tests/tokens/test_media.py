"""Media is sized from its headers, alike in a live request and in a cassette."""

import base64
import json
import random
import zlib

import pytest

from pytest_cassette_llm import Cassette
from pytest_cassette_llm.cassette.bodies import without_media
from pytest_cassette_llm.cassette.matching.fingerprint import Matcher
from pytest_cassette_llm.cassette.matching.rules import Rules
from pytest_cassette_llm.cassette.model import Contents, Request
from pytest_cassette_llm.cassette.redaction.scrubber import Scrubber
from pytest_cassette_llm.cassette.redaction.secrets import Secrets
from pytest_cassette_llm.cassette.storage import write_file
from pytest_cassette_llm.tokens import total_tokens
from pytest_cassette_llm.tokens._estimators import load_estimator
from pytest_cassette_llm.wire.media_size import MediaSize, measure, size_in_label
from tests.support import calls
from tests.support.histories import assistant, estimator, first_estimate, prompt, user, words
from tests.support.media_files import jpeg, pdf, png, wav


def b64(content):
    return base64.b64encode(content).decode()


def image(content, **more):
    url = content if isinstance(content, str) else f"data:image/png;base64,{b64(content)}"
    return user([{"type": "image_url", "image_url": {"url": url, **more}}])


def for_gemini(content, mime_type):
    return {
        "role": "user",
        "parts": [{"inlineData": {"mimeType": mime_type, "data": b64(content)}}],
    }


def media_tokens(estimate):
    return dict(estimate.parts).get("media", 0)


SAMPLES = {
    "png": (png(640, 480), MediaSize(640, 480)),
    "jpeg with its size 2 MB in": (jpeg(300, 200, notes=35), MediaSize(300, 200)),
    "pdf": (pdf(12), MediaSize(pages=12)),
    "pdf of one page": (pdf(1), MediaSize(pages=1)),
    "wav": (wav(2.5), MediaSize(seconds=2.5)),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_size_is_the_same_in_every_form(name):
    content, size = SAMPLES[name]
    assert measure(content) == size
    assert measure(b64(content)) == size
    assert measure(base64.urlsafe_b64encode(content).decode().rstrip("=")) == size
    assert measure(base64.encodebytes(content).decode()) == size
    assert size_in_label(f"<media a/b 1 bytes sha256:00 {size}>") == size


def pdf_with_endless_references():
    rows = zlib.compress(bytes(30_000_000), 1)
    head = b"<</Type/XRef/Size 10000000/W[1 1 1]/Filter/FlateDecode/Length %d>>" % len(rows)
    return (
        b"%PDF-1.5\n1 0 obj\n"
        + head
        + b"stream\n"
        + rows
        + b"\nendstream\nendobj\nstartxref\n9\n%%EOF"
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"",
        lambda: png(0, 480),
        lambda: png(2**31, 2**31),
        lambda: png(640, 480)[:20],
        lambda: b"\xff\xd8" + b"\xff\xfe\x00\x02" * 1_000_000,
        lambda: b"%PDF-1.7\n" + bytes(4_000_000),
        lambda: pdf(3).replace(b"/Count 3", b"/Count x"),
        lambda: b"ID3" + b"\xff" * 4_000_000,
        pdf_with_endless_references,
    ],
)
def test_damaged_or_hostile_media_has_no_size(make):
    assert measure(b64(make())) is None


def test_no_damage_makes_reading_raise():
    rng = random.Random(1)
    for content, _ in SAMPLES.values():
        for _ in range(40):
            damaged = bytearray(content[:3000])
            damaged[rng.randrange(60)] = rng.randrange(256)
            size = measure(bytes(damaged))
            assert size is None or max(size) <= 100_000


# The figures are worked out from the providers' formulas. A few tokens may frame the image.
@pytest.mark.parametrize(
    ("model", "width", "height", "tokens"),
    [
        ("gpt-4o", 1024, 1024, 765),
        ("gpt-4o", 2048, 4096, 1105),
        ("gpt-4o-mini", 640, 480, 14167),
        ("gpt-4.1-mini", 1024, 1024, 1024 * 1.62),
        ("gpt-4.1-mini", 1800, 2400, 1452 * 1.62),
        ("claude-sonnet-4-5", 1000, 1000, 1296 + 4),
        ("claude-sonnet-4-5", 4000, 4000, 39 * 39 + 4),
        ("claude-sonnet-4-5", 9000, 10, 56 + 4),
        ("gemini-2.0-flash", 640, 480, 1290),
        ("gemini-2.5-flash", 640, 480, 258),
        ("gemini-3-pro", 330, 291, 1085),
        ("mistral-medium", 330, 291, 143),
        ("qwen3-vl", 330, 291, 92),
    ],
)
def test_an_image_costs_what_its_provider_says(model, width, height, tokens):
    estimate = first_estimate([image(png(width, height))], model)
    assert estimate.lower_bound is None
    assert media_tokens(estimate) == pytest.approx(tokens, abs=6)


def test_an_image_by_url_is_sized_only_where_every_image_costs_the_same():
    url = "https://example.com/a.png"
    assert first_estimate([image(url)]).lower_bound == "media"
    low = first_estimate([image(url, detail="low")])
    assert (low.lower_bound, media_tokens(low)) == (None, pytest.approx(85, abs=2))
    assert first_estimate([image(png(9, 9))], "unheard-of").lower_bound == "media"


def test_gemini_bills_pages_and_seconds():
    def estimate(content, mime_type, **more):
        return first_estimate([for_gemini(content, mime_type)], "gemini-2.5-pro", "gemini", **more)

    pages, sound = estimate(pdf(3), "application/pdf"), estimate(wav(2), "audio/wav")
    assert (media_tokens(pages), pages.lower_bound) == (3 * 258, None)
    assert (media_tokens(sound), sound.lower_bound) == (64, None)
    settings = {"mediaResolution": "MEDIA_RESOLUTION_LOW"}
    low = estimate(pdf(3), "application/pdf", generationConfig=settings)
    assert (media_tokens(low), low.lower_bound) == (0, "media")


def test_a_pdf_whose_text_is_billed_is_a_lower_bound():
    source = {"type": "base64", "media_type": "application/pdf", "data": b64(pdf(2))}
    messages = [user([{"type": "document", "source": source}])]
    estimate = first_estimate(messages, "claude-sonnet-4-5", "anthropic")
    assert (media_tokens(estimate), estimate.lower_bound) == (3000, "media")


def test_the_correction_that_text_has_taught_is_not_applied_to_media():
    history = [user(words(500))]
    learner = estimator()
    learner.learn(prompt(history), round(first_estimate(history).tokens * 1.3))
    later = learner.estimate(prompt([*history, assistant("Yes"), image(png(1024, 1024))]))
    assert media_tokens(later) == pytest.approx(765, abs=2)


def test_the_token_api_sizes_media():
    assert total_tokens([image(png(1024, 1024))], [], model="gpt-4o").tokens == pytest.approx(
        772, abs=3
    )
    block = {"image": {"format": "png", "source": {"bytes": png(1000, 1000)}}}
    assert total_tokens([user([block])], [], model="claude-sonnet-4-5").tokens > 1296


def test_a_file_alone_gives_the_estimate_of_the_live_request(tmp_path):
    live = calls.exchange(calls.chat([image(png(640, 480))]))
    path = tmp_path / "a.llm.json"
    write_file(path, Contents(Scrubber(Secrets()).exchanges([live])))
    assert " 640x480>" in path.read_text()
    expected = load_estimator("usage-history")().estimate(live.prompt)
    assert Cassette.load(path).calls[0].estimate == expected.tokens
    assert expected.lower_bound is None


def test_a_label_matches_its_media_with_or_without_a_size():
    def key(body):
        return Matcher(Rules(), Scrubber(Secrets())).key(Request("POST", calls.CHAT, "json", body))

    sent = calls.chat([image(png(640, 480))])
    bare, sized = without_media(sent), without_media(sent, sized=True)
    assert "640x480" in json.dumps(sized)
    assert "640x480" not in json.dumps(bare)
    assert key(sent) == key(bare) == key(sized) != key(calls.chat([image(png(640, 481))]))


@pytest.mark.parametrize("claimed", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_wav_is_as_long_as_its_bytes(claimed):
    content = bytearray(wav(2.5))
    content[4:8] = content[40:44] = claimed.to_bytes(4, "little")
    assert measure(bytes(content)) == measure(b64(content)) == MediaSize(seconds=2.5)


def test_a_stored_length_that_the_bytes_cannot_hold_is_not_believed():
    label = "<media audio/wav 96044 bytes sha256:0123456789abcdef 89478.49 seconds>"
    part = {"inlineData": {"mimeType": "audio/wav", "data": label}}
    estimate = first_estimate([{"role": "user", "parts": [part]}], "gemini-2.5-flash", "gemini")
    assert (estimate.lower_bound, media_tokens(estimate)) == ("media", 0)


@pytest.mark.parametrize(
    ("model", "detail", "patches"),
    [
        ("gpt-5.4", "auto", 2_500),
        ("gpt-5.4", "original", 10_000),
        ("gpt-5.5", "auto", 10_000),
        ("gpt-5.5", "high", 2_500),
        ("gpt-5.5", "novel", 0),
    ],
)
def test_the_detail_sets_how_many_patches_an_image_may_have(model, detail, patches):
    estimate = first_estimate([image(png(3200, 3200), detail=detail)], model)
    assert media_tokens(estimate) == pytest.approx(1.2 * patches, rel=0.01)
    assert estimate.lower_bound == (None if patches else "media")
