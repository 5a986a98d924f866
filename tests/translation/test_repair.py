import numpy as np
from toy import SENTENCE_MODEL

from cover_fast import Engine, Translator, load_model, store
from cover_fast.text.placeholders import Kind
from cover_fast.translation.repair import repaired_start

PIECES = ["▁a", "b", "▁c", "▁<", "▁>", "▁X", "▁Y"]


def test_a_draft_gets_each_placeholder_once_at_the_start_of_a_word_and_nested():
    draft = [4, 0, 1, 6, 3, 3, 2, 0]
    attention = np.zeros((9, 4))
    attention[2, 1], attention[6, 1] = 0.9, 0.5  # the first is inside a word
    required = {3: 0, 5: 1, 4: 2}
    start = repaired_start(
        draft, attention, required=required, brackets=[3, 4], reserved={3, 4, 5, 6}, pieces=PIECES
    )
    assert start == [3, 0, 1, 4, 5]


def test_a_model_that_shuns_a_placeholder_does_not_run_on():
    model = load_model(SENTENCE_MODEL)
    tokenizers = store.load_tokenizers(SENTENCE_MODEL, model.config)
    model.decoder.output_bias.data[tokenizers.target.placeholders[Kind.NUMBER.value[0]]] = -100
    [[best]] = Translator(Engine(model), tokenizers).search(["One two 47 euros six."])
    assert best.finished
    assert best.text.count("47") == 1
    assert len(best.text.split()) <= 6
