"""What every search must do, whichever engine runs it."""

import itertools
import math
import random

import pytest
import torch
from toy import END, random_model, random_sources

from cover_fast import Engine, Shortlist
from cover_fast.config import PRESETS
from cover_fast.decoding.pytorch.forced import force


def test_results_do_not_depend_on_the_batch(make_engine):
    engine, sources = make_engine(random_model()), random_sources(*[1, 2, 5, 9] * 4)
    alone = [engine.search([source], beam_size=3)[0][0] for source in sources]
    for size in (7, 64):
        order = random.Random(size).sample(range(len(sources)), len(sources))
        found = engine.search([sources[i] for i in order], beam_size=3, batch_size=size)
        assert [best[0].tokens for best in found] == [alone[i].tokens for i in order]
        # An untrained model says much the same for any source, but not with the same probability.
        expected = [alone[i].log_prob for i in order]
        assert [best[0].log_prob for best in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("penalty", [0, 0.6, 1, 2])
def test_a_beam_that_covers_the_vocabulary_is_exhaustive(make_engine, penalty):
    model, (source,) = random_model(vocabulary=6), random_sources(4)
    outputs = [list(x) for n in (1, 2, 3) for x in itertools.product([1, 4, 5], repeat=n)]
    terms, _ = force(model, [source] * len(outputs), outputs)
    counts = [min(len(output) + 1, 3) for output in outputs]  # the longest are cut off
    scores = [row[:n].sum().item() / n**penalty for row, n in zip(terms, counts, strict=True)]
    ranking = sorted(zip(scores, outputs, strict=True), reverse=True)

    options = {"beam_size": 50, "n_best": 50, "max_length": 3, "length_penalty": penalty}
    (found,) = make_engine(model).search([source], **options)
    assert [h.tokens for h in found] == [output for _, output in ranking]
    assert [h.score for h in found] == pytest.approx([score for score, _ in ranking], abs=1e-4)


@pytest.mark.parametrize("preset", PRESETS)
def test_hypotheses_equal_forced_decoding(make_engine, preset):
    model, sources = random_model(preset), random_sources(6, 2, 4)
    model.decoder.output_bias.data[END] += 1.5
    engine = make_engine(model)
    results = engine.search(sources, n_best=5, max_length=6, return_attention=True)
    for source, found in zip(sources, results, strict=True):
        targets = [h.tokens for h in found]
        terms, attention = force(model, [source] * len(found), targets)
        scores = engine.score([source] * len(found), targets)
        assert scores == pytest.approx(terms.sum(1).tolist(), abs=1e-4)
        for i, h in enumerate(found):
            count = len(h.tokens) + h.finished
            assert h.finished == (len(h.tokens) < 6)
            assert h.log_prob == pytest.approx(terms[i, :count].sum().item(), abs=1e-4)
            if preset == "no-attention":
                assert h.attention is None
            else:
                torch.testing.assert_close(h.attention, attention[i, :count].detach())


@pytest.mark.parametrize("beam", [1, 5, 50])
def test_a_model_that_favours_the_end_token_still_says_something(make_engine, beam):
    model = random_model()
    model.decoder.output_bias.data[END] = 30
    (found,) = make_engine(model).search(random_sources(3), beam_size=beam, n_best=beam)
    assert min(len(h.tokens) for h in found) == 1


def test_a_beam_wider_than_the_vocabulary(make_engine):
    engine = make_engine(random_model(vocabulary=6))
    (found,) = engine.search(random_sources(3), beam_size=40, n_best=40)
    scores = [h.score for h in found]
    assert len({tuple(h.tokens) for h in found}) == len(found) == 40
    assert scores == sorted(scores, reverse=True)
    assert all(map(math.isfinite, scores))


def test_length_limits_are_per_sentence(make_engine):
    model = random_model()
    model.decoder.output_bias.data[END] = -50
    engine, sources = make_engine(model), random_sources(1, 7)
    assert [len(best[0].tokens) for best in engine.search(sources)] == [12, 24]
    model.decoder.output_bias.data[END] = 50
    found = make_engine(model).search(sources, min_length=4)
    assert [(len(best[0].tokens), best[0].finished) for best in found] == [(4, True)] * 2


def test_suppressed_tokens_never_come(make_engine):
    model = random_model(vocabulary=8)
    model.decoder.output_bias.data[[1, 4, 5]] += 10  # so that they would
    engine = make_engine(model)
    (found,) = engine.search(random_sources(3), n_best=5, suppress_tokens=[1, 4, 5])
    assert {token for h in found for token in h.tokens} in ({6}, {7}, {6, 7})
    with pytest.raises(ValueError, match="no token is left"):
        engine.search(random_sources(3), suppress_tokens=[1, 4, 5, 6, 7])


def test_an_engine_is_a_snapshot(make_engine):
    model, sources = random_model(), random_sources(4)
    engine = make_engine(model)
    before = engine.search(sources)
    for parameter in model.parameters():
        parameter.data.normal_()
    assert engine.search(sources) == before != make_engine(model).search(sources)


def test_shortlists_are_per_sentence(make_engine):
    translations = torch.zeros(19, 2, dtype=torch.int64)
    translations[4], translations[5] = torch.tensor([7, 8]), torch.tensor([9, 0])
    model = random_model()
    engine = make_engine(model, shortlist=Shortlist(torch.tensor([6]), translations))
    first, second = engine.search([[4, END], [5, END]], beam_size=9, n_best=9, min_length=3)
    assert {token for h in first for token in h.tokens} == {6, 7, 8}
    assert {token for h in second for token in h.tokens} == {6, 9}
    pair = [[4, END]], [[20, 21]]
    assert engine.score(*pair) == pytest.approx(make_engine(model).score(*pair))


def test_weights_that_are_not_finite_or_overflow(make_engine):
    model = random_model()
    model.decoder.output_weight.data[:] = 3e38
    model.decoder.readout.bias.data[:] = 10
    with pytest.raises(ValueError, match="scores are not finite"):
        make_engine(model).search(random_sources(3))
    model.encoder.convs[1].weight.data[0, 0, 0] = math.nan
    with pytest.raises(ValueError, match=r"encoder\.convs\.1\.weight holds NaN"):
        make_engine(model)


@pytest.mark.parametrize(
    ("sources", "options", "error", "message"),
    [
        ([[19]], {}, ValueError, r"sources\[0\] has the id 19, outside a vocabulary of 19"),
        ([[3], [-1]], {}, ValueError, r"sources\[1\] has the id -1"),
        ([[]], {}, ValueError, r"sources\[0\] is empty"),
        ([[3] * 10_001], {}, ValueError, "over the limit of 10000"),
        ("text", {}, TypeError, "got a str"),
        ([17, 3], {}, TypeError, "must be a list of integer ids"),
        ([[3]], {"n_best": 6}, ValueError, "n_best must be .* to beam_size, 5"),
        ([[3]], {"beam_size": 1001}, ValueError, "beam_size must be .* to 1000"),
        ([[3]], {"min_length": 5, "max_length": 4}, ValueError, "min_length"),
        ([[3]], {"length_penalty": math.nan}, ValueError, "length_penalty"),
    ],
)
def test_bad_requests(sources, options, error, message):
    with pytest.raises(error, match=message):
        Engine(random_model()).search(sources, **options)


@pytest.mark.parametrize(
    ("frequent", "rows", "message"),
    [([23], 19, "the id 23, outside"), ([-1], 19, "the id -1"), ([5], 18, "rows for 18 source")],
)
def test_bad_shortlists(frequent, rows, message):
    shortlist = Shortlist(torch.tensor(frequent), torch.zeros(rows, 2, dtype=torch.int32))
    with pytest.raises(ValueError, match=message):
        Engine(random_model(), shortlist=shortlist)


@pytest.mark.parametrize(
    ("precision", "message"), [("int2", "one of"), ("bfloat16", "needs a GPU")]
)
def test_bad_precisions(precision, message):
    with pytest.raises(ValueError, match=message):
        Engine(random_model(), precision=precision)
