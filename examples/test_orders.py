"""The row's id is new on every run, and the customer's address is not in the cassette."""

import contextlib
import sqlite3

import orders
import pytest


@pytest.mark.exploratory  # Another id has another number of tokens, so drift is not gated.
@pytest.mark.llm_cassette(variables=["uuid", "email"])
def test_the_confirmation_names_the_order_and_the_customer():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        order_id = orders.create_order(db, "ana@example.org")
        text = orders.confirmation(db, order_id)
    assert order_id in text
    assert "ana@example.org" in text
