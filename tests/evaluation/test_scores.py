import pytest
from toy import number_run, write_tsv

from cover_fast import evaluate, train

LINES = {
    "zh": ["我今天早上去了火车站。", "他不喜欢喝咖啡，但是喜欢 Python。"],  # noqa: RUF001
    "ja": ["私は今朝駅に行きました。", "彼はコーヒーが好きではありません。"],
    "th": ["เช้านี้ฉันไปสถานีรถไฟ", "เขาไม่ชอบดื่มกาแฟ"],
    "en": ["I went to the station in 東京 today.", "He does not like coffee."],
}


@pytest.mark.parametrize(
    ("language", "tokenizer"), [("zh", "zh"), ("ja", "char"), ("th", "char"), ("en", "13a")]
)
def test_bleu_takes_the_tokenizer_that_suits_the_references(language, tokenizer):
    lines = LINES[language]
    result = evaluate({"same": lines}, [lines], sources=["One.", "Two."])
    assert result.systems["same"].bleu.score == pytest.approx(100)
    assert result.systems["same"].bleu_by_source_length == {"1-10": pytest.approx(100)}
    assert f"tok:{tokenizer}|" in result.signatures["BLEU"]


def test_another_tokenizer_can_be_chosen():
    lines = LINES["zh"]
    assert "tok:intl" in evaluate({"a": lines}, [lines], tokenize="intl").signatures["BLEU"]
    with pytest.raises(ValueError, match=r"tokenize must be one of .*zh"):
        evaluate({"a": lines}, [lines], tokenize="words")


def test_validation_has_a_bleu_in_chinese(tmp_path):
    config = number_run(tmp_path, max_steps=40, tokenizer="char")
    for path in *config.train, *config.valid:
        write_tsv(tmp_path / path, [("I went.", LINES["zh"][0])] * 50)
    assert train(config, quiet=True).bleu > 90


def test_length_by_the_sources_length():
    sources = ["a", "a b", "a " * 11]
    result = evaluate({"x": ["a", "a b c", "a"]}, [["a", "a", "a b c d"]], sources=sources)
    assert result.systems["x"].length_by_source_length == {"1-10": 2, "11-20": 1}
    assert result.reference_length_by_source_length == {"1-10": 1, "11-20": 4}
    assert "Words by source words" in str(result)
