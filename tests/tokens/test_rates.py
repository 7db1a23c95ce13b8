"""Rates files as users really save them."""

import json
from pathlib import Path

import pytest

from pytest_cassette_llm import CassetteError
from pytest_cassette_llm.tokens import (
    Conversation,
    prunable_indices,
    savings_for_drop,
    savings_for_prune,
    split_for_retained,
    total_tokens,
)
from tests.support.histories import TOOL, estimator, prompt, turn, user

FROZEN = Path(__file__).parents[1] / "frozen" / "rates-1.json"
TEXT = 'Größe: 12,500 m²!\n\n  def parseHTML(x):  return {"東京です": "Привет 🙂"}'
HISTORY = [{"role": "system", "content": TEXT}, *turn("chat", TEXT, TEXT, TEXT), user(TEXT)]


def gateway(rates, path="chat"):
    return estimator(rates=rates).estimate(prompt(HISTORY, "My-Gateway", path, tools=[TOOL]))


def test_a_version_1_file_keeps_its_meaning():
    assert (gateway(FROZEN).tokens, gateway(FROZEN).note) == (545, None)
    assert gateway(FROZEN, "responses").tokens == gateway(FROZEN).tokens + 30


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True),
    ],
    ids=["CRLF", "BOM", "re-indented"],
)
def test_a_resaved_file_reads_the_same(tmp_path, resave):
    path = tmp_path / "rates.json"
    path.write_bytes(resave(FROZEN.read_text()).encode())
    assert gateway(path) == gateway(FROZEN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 4, "novel": 1', "format version 4.*Upgrade"),
        ('"extends": 1', '"extends": 99', "can't have `extends: 99`"),
        ('"version": 1', '"version": 3', "version 3 can't have `extends: 1`"),
        ('"version": 1,', "", "missing required field `version`"),
        ("120.0", '"120"', r"got `str` - at `\$.groups\[0\].rates"),
        ("120.0", "1e300", "Expected `float` <="),
        ("120.0", "NaN", "malformed"),
        ('"tools"', '"tols"', "a rate for 'tols', which is not counted"),
        ('"models"', '"model"', "unknown field `model`"),
        ('"models"', '"hosts": "(", "models"', "`hosts` of 'model my-gateway' is not a pattern"),
        ("^my", "(my", "`models` of 'model my-gateway' is not a pattern"),
        ('"within": "model', '"within": "other', "within 'other my-gateway', which is no earlier"),
        ("\n  ]\n}", "", "truncated"),
        ("120.0", "[" * 10**5, "Can't read"),
        ("120.0", " " * 10**7, "larger than the limit of 10 MB"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, old, new, message):
    path = tmp_path / "mine.json"
    path.write_text(FROZEN.read_text().replace(old, new))
    with pytest.raises(CassetteError, match=message) as caught:
        estimator(rates=path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("style", "message"),
    [({"text": "../priors"}, "must be one of cl100k, "), ({"tools": "yaml"}, "`style` .* wrong")],
)
def test_a_bad_style_is_named(tmp_path, style, message):
    group = {"name": "mine", "style": style, "rates": {}}
    path = tmp_path / "mine.json"
    path.write_text(json.dumps({"version": 2, "extends": 2, "groups": [group]}))
    with pytest.raises(CassetteError, match=message):
        estimator(rates=path)


def test_a_file_that_is_missing_a_folder_or_not_utf8(tmp_path):
    (tmp_path / "wide.json").write_text(FROZEN.read_text(), encoding="utf-16")
    # The first two causes are in the system's own words.
    missing, folder = "No such file|File not found", "directory|denied"
    for name, message in ("none.json", missing), ("", folder), ("wide.json", "utf-8"):
        with pytest.raises(CassetteError, match=f"({message}).*llm-cassette calibrate"):
            estimator(rates=tmp_path / name)


def test_a_number_in_place_of_a_file_says_what_to_do(tmp_path):
    with pytest.raises(CassetteError, match="can't be chosen by a number: remove the setting"):
        estimator(rates=tmp_path / "2")


def test_the_token_api_takes_a_file():
    size = {"model": "my-gateway", "tools": [TOOL], "rates": str(FROZEN)}
    assert total_tokens(HISTORY, [], **size).tokens == gateway(FROZEN).tokens
    restored = Conversation.from_dict(
        json.loads(json.dumps(Conversation(HISTORY, **size).to_dict()))
    )
    assert restored.total_tokens().tokens == gateway(FROZEN).tokens

    whole, results = range(len(HISTORY)), prunable_indices(HISTORY, 0)
    for ask, argument in (savings_for_drop, whole), (savings_for_prune, results):
        shipped = ask(HISTORY, [], argument, **size | {"rates": None}).tokens
        assert ask(HISTORY, [], argument, **size).tokens > 1.1 * shipped
    just_fits = savings_for_drop(HISTORY, [], whole, model="my-gateway").tokens
    assert split_for_retained(HISTORY, [], just_fits, **size).index > 0
    with pytest.raises(CassetteError, match=r"missing\.json"):
        total_tokens(HISTORY, [], rates="missing.json")
