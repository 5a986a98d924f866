from array import array

import pytest
from toy import SENTENCE_MODEL

from cover_fast import Engine, Translator, load_model, store
from cover_fast.decoding.hypothesis import AttentionMap, Decoded
from cover_fast.text.languages import language_named
from cover_fast.text.masking import Masker, mask
from cover_fast.text.placeholders import Kind
from cover_fast.translation.queries import Query, TargetTokens
from cover_fast.translation.repair import Draft
from cover_fast.translation.segments import Segment

NUMBER, NAME, OPEN, CLOSE = (x[0] for x in (Kind.NUMBER, Kind.NAME, Kind.OPEN, Kind.CLOSE))


def repaired(line, draft, attended):
    """Each token of `draft` attends to the source token whose place `attended` gives."""
    source, target = store.load_tokenizers(SENTENCE_MODEL, store.load_config(SENTENCE_MODEL))
    masker = Masker.of(source, language_named("en"))
    masked = mask(masker.read(line), 0, len(line), masker.spans(line))
    query = Query(1, Segment(0, len(line), masked), source.ended(source.encode(masked.text)))
    tokens, width = target.encode(draft), len(query.source)
    assert len(tokens) == len(attended)
    weights = array("f", [place == column for place in attended for column in range(width)])
    decoded = Decoded(tokens, 0, 0, False, AttentionMap(width, weights))
    return target.decode(Draft(query, decoded, source, TargetTokens(target)).start())


def test_a_draft_gets_each_placeholder_once_and_nested():
    draft = f"{CLOSE} eins {NAME} {OPEN} {OPEN} zwei sechs"
    start = repaired("one <b>two</b> 5 six", draft, [0, 0, 0, 0, 0, 4, 5])
    assert start == f"{OPEN} eins {CLOSE} {NUMBER}"


def test_words_move_with_their_fields():
    draft = f"eins vier {NUMBER} fünf zwei {NAME}."
    start = repaired("one two %s four %d five.", draft, [0, 3, 4, 5, 1, 2, 6])
    assert start == f"eins zwei {NAME} vier {NUMBER} fünf."


@pytest.mark.parametrize("bias", ["▁zwei", "<0x0A>"])
def test_retries_are_bounded_and_keep_the_options(bias):
    model = load_model(SENTENCE_MODEL)
    tokenizers = store.load_tokenizers(SENTENCE_MODEL, model.config)
    pieces = tokenizers.target.pieces(range(len(tokenizers.target)))
    model.decoder.output_bias.data[pieces.index(bias)] = 100
    engine, asked = Engine(model), []
    run = engine.run
    engine.run = lambda requests, options: asked.append(options) or run(requests, options)
    options = {"beam_size": 2, "n_best": 2, "length_penalty": 0.5, "suppress_tokens": [40]}
    Translator(engine, tokenizers).search(["One %s two %d six.", "Six."], **options)
    assert 2 < len(asked) <= 5
    assert all(x.length_penalty == 0.5 and 40 in x.suppress_tokens for x in asked)
    assert {x.beam_size for x in asked} <= {2, 6}


def test_a_model_that_shuns_a_placeholder_does_not_run_on():
    model = load_model(SENTENCE_MODEL)
    tokenizers = store.load_tokenizers(SENTENCE_MODEL, model.config)
    model.decoder.output_bias.data[tokenizers.target.placeholders[Kind.NUMBER[0]]] = -100
    [[best]] = Translator(Engine(model), tokenizers).search(["One two 47 euros six."])
    assert best.finished
    assert best.text.count("47") == 1
    assert len(best.text.split()) <= 6
