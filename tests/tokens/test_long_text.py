"""Texts that are easy to misjudge come near the count of the model's real tokenizer."""

import unicodedata

import pytest

from tests.support.histories import first_estimate, user

SEPARATE_ACCENTS = unicodedata.normalize("NFD", "Chuyến phà đầu tiên rời bến lúc bảy giờ sáng. ")
CHINESE_INTERFACE = (
    "请输入有效的电子邮件地址。\n"
    "密码错误，请重新输入。\n"  # noqa: RUF001
    "保存成功\n"
    "用户名已经存在。\n"
    "确定要删除所选的项目吗？\n"  # noqa: RUF001
)
JAPANESE_INTERFACE = (
    "メールアドレスを入力してください。\n"
    "パスワードが正しくありません。\n"
    "設定を保存しました。\n"
    "選択した項目を削除しますか？\n"  # noqa: RUF001
)


# The counts are those of o200k_base and of Qwen 3's tokenizer, which joins accents first.
@pytest.mark.parametrize(
    ("model", "text", "count"),
    [
        ("gpt-4o", "lorem ipsum dolor sit amet " * 100, 502),
        ("gpt-4o", "x" * 4000, 500),
        ("gpt-4o", SEPARATE_ACCENTS * 50, 1751),
        ("qwen3-32b", SEPARATE_ACCENTS * 50, 751),
        ("gpt-4o", CHINESE_INTERFACE * 10, 290),
        ("gpt-4o", JAPANESE_INTERFACE * 10, 330),
        ("gpt-4o", "I'm sure you're right, but it's Brandon's and we don't mind. " * 10, 141),
    ],
    ids=[
        "lorem ipsum",
        "one letter",
        "accents kept apart",
        "accents joined",
        "Chinese",
        "Japanese",
        "contractions",
    ],
)
def test_the_estimate_is_within_a_tenth(model, text, count):
    framing = first_estimate([user("a")], model).tokens - 1
    assert first_estimate([user(text)], model).tokens - framing == pytest.approx(count, rel=0.1)
