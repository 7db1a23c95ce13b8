"""Text to counts of the things that tokenizers split on."""


def count_text(text: str) -> dict[str, float]:
    return {"word": len(text) / 4}
