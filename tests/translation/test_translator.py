import json
import multiprocessing
import pickle
import random
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import NUMBER_MODEL, number_pairs

from cover_fast import Engine, Translator, load_model, store
from cover_fast.text.tokenizer import clean

SOURCES, TARGETS = map(list, zip(*number_pairs(70, seed=5), strict=True))


@pytest.fixture(scope="module")
def translator():
    return Translator.load(NUMBER_MODEL)


def favouring(piece):
    """A translator whose model says this token whenever it may."""
    model = load_model(NUMBER_MODEL)
    tokenizers = store.load_tokenizers(NUMBER_MODEL, model.config)
    token = tokenizers.target.pieces(range(len(tokenizers.target))).index(piece)
    model.decoder.output_bias.data[token] = 100
    return Translator(Engine(model), tokenizers)


@pytest.mark.parametrize("options", [{}, {"precision": "int8", "shortlist": True}], ids=str)
def test_the_same_lines_in_any_batch_and_order(options):
    translator = Translator.load(NUMBER_MODEL, **options)
    expected = dict(zip(SOURCES, translator.translate(SOURCES, batch_size=1), strict=True))
    assert sum(expected[s] == t for s, t in zip(SOURCES, TARGETS, strict=True)) > 60
    for size in 7, 64:
        lines = random.Random(size).sample(SOURCES, len(SOURCES))
        assert translator.translate(lines, batch_size=size) == [expected[line] for line in lines]


def test_hypotheses_carry_their_text_their_attention_and_the_score_of_that_text(translator):
    [found] = translator.search(["three five"], n_best=3, return_attention=True)
    best = found[0]
    assert [t.score for t in found] == sorted((t.score for t in found), reverse=True)
    assert (best.text, best.target_pieces) == ("drei fünf", ["▁drei", "▁fünf", "</s>"])
    assert best.source_pieces == ["▁three", "▁five", "</s>"]
    torch.testing.assert_close(best.attention.sum(dim=1), torch.ones(3))
    assert translator.score(["three five"], [best.text]) == pytest.approx([best.log_prob], abs=1e-4)


@given(st.lists(st.text(max_size=12), max_size=6))
def test_any_text_gives_one_line_and_only_a_blank_gives_a_blank(translator, texts):
    texts = [text.replace("\n", "") for text in texts]
    for text, output in zip(texts, translator.translate(texts), strict=True):
        assert len(output.splitlines()) == bool(clean(text))


def test_a_model_that_splits_no_sentences_still_keeps_line_breaks(translator):
    texts = ["one two\r\nthree\n", "one\n", "\n\n"]
    assert translator.translate(texts) == ["eins zwei\r\ndrei\n", "eins", ""]


def test_a_result_is_a_plain_value():
    translator = Translator.load(NUMBER_MODEL)
    [[best]] = translator.search(["three five"])
    engine = weakref.ref(translator.engine)
    del translator
    assert engine() is None
    assert pickle.loads(pickle.dumps(best)).alignment == best.alignment == [(0, 0), (1, 1)]
    assert json.loads(json.dumps(asdict(best)))["text"] == "drei fünf"


@pytest.mark.parametrize("piece", ["</s>", "<0x0A>", "▁"])
@pytest.mark.parametrize("beam_size", [1, 5, 50])
def test_a_model_that_favours_saying_nothing_says_something(piece, beam_size):
    [text] = favouring(piece).translate(["two"], beam_size=beam_size)
    assert text.strip()
    assert "\n" not in text


def test_a_line_of_over_1000_tokens_is_taken_in_pieces(translator, caplog):
    short, long = translator.translate(["one", "two " * 1001])
    assert (short, long.split()[0]) == ("eins", "zwei")
    assert translator.score(["two " * 1001], ["zwei " * 1001])[0] < 0
    assert ["line 2 has 1001 tokens" in m for m in caplog.messages] == [True, False]


@pytest.mark.parametrize(
    ("texts", "options", "error", "message"),
    [
        ("one", {}, TypeError, "a list of str, got one str"),
        (["one", None], {}, TypeError, r"texts\[1\] must be a str"),
        (["one", "é" * 500_001], {}, ValueError, "line 2: longer than the limit of 1 MB"),
        (["one"], {"beam_size": 1001}, ValueError, "beam_size .* 1000"),
        ([""], {"n_best": 6}, ValueError, "n_best .* beam_size"),
        ([], {"beam": 2}, TypeError, "no option 'beam'; its options are .*beam_size"),
    ],
    ids=range(6),
)
def test_bad_requests(translator, texts, options, error, message):
    with pytest.raises(error, match=message):
        translator.translate(texts, **options)


def test_eight_threads_share_a_translator(translator):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(translator.translate, [SOURCES] * 8))
    assert results == [translator.translate(SOURCES)] * 8


def test_a_translator_can_be_sent_to_a_spawned_worker(translator):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(translator.translate, SOURCES).result() == translator.translate(SOURCES)
