"""`replace_unknown` with the tokenizers of a model trained here. tests/convert has the others."""

import pytest
from toy import random_model

from cover_fast import Engine, Translator
from cover_fast.config import UNKNOWN
from cover_fast.text.tokenizer import Tokenizer, Tokenizers


def saying_only_unknown(source_kind, preset="cover"):
    source = Tokenizer.train(["one two"], source_kind, 300, is_source=True)
    target = Tokenizer.train(["eins zwei"], "word", 300, is_source=False)
    model = random_model(preset, source_vocab_size=len(source), target_vocab_size=len(target))
    model.decoder.output_bias.data[UNKNOWN] = 100
    return Translator(Engine(model), Tokenizers(source, target))


@pytest.mark.parametrize(
    ("kind", "originals"),
    [("word", ["one", "Ada", "b\\1"]), ("char", ["one"] * 4 + ["Ada"] * 4 + ["b\\1"] * 4)],
)
def test_each_unknown_token_becomes_the_word_that_had_the_most_attention(kind, originals):
    translator, text = saying_only_unknown(kind), "one  Ada b\\1"
    [[plain]] = translator.search([text], max_length=3, return_attention=True)
    assert plain.text == "<unk> <unk> <unk>"
    [[found]] = translator.search([text], max_length=3, replace_unknown=True)
    assert found.text.split() == [originals[i] for i in plain.attention[:, :-1].argmax(1)]
    assert (found.tokens, found.attention) == (plain.tokens, None)


def test_it_needs_attention():
    with pytest.raises(ValueError, match="replace_unknown needs a model with attention"):
        saying_only_unknown("word", "no-attention").translate(["one"], replace_unknown=True)
