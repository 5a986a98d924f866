import unicodedata
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cover_fast.config import END, UNKNOWN
from cover_fast.text.tokenizer import Tokenizer, clean, readable

TEXT = ["the café isn't open", "the cat is in the café"] * 5


@pytest.fixture(scope="module", params=["subword", "char", "letter"])
def tokenizer(request):
    return Tokenizer.train(TEXT, request.param, 4000, is_source=False)


@pytest.mark.parametrize(
    "text",
    ["🙂 👩\u200d🔬", "東京 नमस्ते", "5 m²", "Auf\u200clage", "a </s> <unk> <0x41>", "a\u2581b"],
)
def test_unseen_text_survives(tokenizer, text):
    ids = tokenizer.encode(text)
    assert min(ids) > END
    assert tokenizer.decode(ids) == text


@given(st.text(max_size=20))
@example("\ufdd0 \u2581")
def test_any_text_comes_back_clean(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == clean(text).replace("\ufdd0", "\u2581")


@given(st.text("\u0301\u0316\u0327\u0344\u0f71\u0f73\u2192\u0338", min_size=30, max_size=90))
def test_a_long_run_of_marks_is_composed_like_a_short_one(marks):
    assert clean(f"é{marks}c{marks}") == unicodedata.normalize("NFC", f"é{marks}c{marks}")


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73\u0f71"], ids=ascii)
def test_python_is_left_no_long_run_of_marks_to_sort(marks):
    """Its sort is quadratic: 160 KB of these took over five seconds."""
    with mock.patch.object(unicodedata, "normalize", wraps=unicodedata.normalize) as normalize:
        clean("a" + marks * 500)
    (long,) = [call.args[1] for call in normalize.call_args_list if len(call.args[1]) > 1]
    assert unicodedata.is_normalized("NFD", long)


def test_forms_that_look_alike_are_one_source():
    source = Tokenizer.train(TEXT, "subword", 4000, is_source=True)
    typed = unicodedata.normalize("NFD", " the\u00a0café  isn\u2019t\topen ")
    assert source.encode(typed) == source.encode(TEXT[0])


def test_a_source_reads_typographic_marks_as_plain_ones_unless_it_has_them():
    plain, typographic = '"the cat" - the...', "\u201cthe cat\u201d \u2013 the\u2026"
    source, target = (Tokenizer.train([plain], "subword", 400, is_source=x) for x in (True, False))
    assert source.encode(typographic) == source.encode(plain)
    knowing = Tokenizer.train([plain, typographic], "subword", 400, is_source=True)
    for tokenizer in target, knowing:
        assert tokenizer.decode(tokenizer.encode(typographic)) == typographic


def test_words_are_the_most_frequent_and_the_rest_are_unknown():
    words = Tokenizer.train(TEXT, "word", END + 3, is_source=False)
    assert words.encode("the cat")[1] == UNKNOWN
    assert words.decode(words.encode("the cat café")) == "the <unk> café"


def test_each_unknown_word_is_a_token():
    words = Tokenizer.train(TEXT, "word", END + 3, is_source=False)
    text = "a dog the big red bus"
    assert [i == UNKNOWN for i in words.encode(text)] == [word != "the" for word in text.split()]
    assert words.decode(words.encode(text)) == "<unk> <unk> the <unk> <unk> <unk>"


def test_letters_spell_a_syllable_that_was_never_seen():
    trained = Tokenizer.train(["한국", "ქართული"], "letter", 1000, is_source=False)
    letters = Tokenizer(trained.proto, is_source=False)
    ids = letters.encode("학군 ართ")
    assert "".join(letters.pieces(ids)) == unicodedata.normalize("NFD", "▁학군▁ართ")
    assert letters.decode(ids) == "학군 ართ"


def test_a_vocabulary_too_small_for_the_bytes_says_what_would_do():
    with pytest.raises(ValueError, match=r"--vocab-size 100 .* need 2\d\d"):
        Tokenizer.train(TEXT, "subword", 100, is_source=True)


def test_labels_for_plots():
    pieces = ["▁Bahn", "hof", "▁", "<0xC3>", "<0xBC>", ".", "</s>"]
    assert readable(pieces) == ["Bahn", "·hof", "", "", "ü", ".", "</s>"]
