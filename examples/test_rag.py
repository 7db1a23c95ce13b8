"""A RAG index. The fixture that builds it has a cassette of its own, which the tests share."""

import math
import random

import openai
import pytest
import travel

pytestmark = pytest.mark.llm_cassette
DOCUMENTS = [
    "The museum opens at nine in the morning.",
    "A train ticket to the airport costs five euros.",
    "Dogs are welcome in the hotel.",
]


def embed(texts):
    with openai.OpenAI(base_url=f"{travel.SERVER}/v1") as client:
        reply = client.embeddings.create(model=travel.MODEL, input=texts)
    return [row.embedding for row in reply.data]


@pytest.fixture(scope="module")
def index():
    """Documents come in any order, as from a folder, and are embedded two at a time."""
    texts = random.sample(DOCUMENTS, len(DOCUMENTS))
    return dict(zip(texts, embed(texts[:2]) + embed(texts[2:]), strict=True))


def retrieve(index, question):
    [wanted] = embed([question])
    return min(index, key=lambda text: math.dist(index[text], wanted))


def test_the_nearest_document_is_found(index):
    assert retrieve(index, "Dogs are allowed in the hotel?") == DOCUMENTS[2]


def test_the_answer_comes_from_the_document(index):
    question = "How much does a train ticket to the airport cost?"
    answer = travel.answer(f"{retrieve(index, question)}\n{question}")
    assert "five euros" in answer.lower()
