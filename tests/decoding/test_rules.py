"""Each rule against a search that lists every output, and sampling against the model itself."""

import itertools
import math
from collections import Counter

import pytest
import torch
from toy import END, random_model, random_sources

from cover_fast import Engine, Shortlist
from cover_fast.decoding.options import Request
from cover_fast.decoding.pytorch.forced import force

WORDS = 1, 4, 5, 6  # a vocabulary of 7 without padding, start and end


def every_output(models, source, limit, words=WORDS):
    """(tokens, the log-probability of each term, attention), for outputs of every length."""
    outputs = [list(x) for n in range(1, limit + 1) for x in itertools.product(words, repeat=n)]
    with torch.no_grad():
        forced = [force(model, [source] * len(outputs), outputs) for model in models]
    terms = torch.stack([terms for terms, _ in forced]).exp().mean(0).log()
    attention = torch.stack([attention for _, attention in forced]).mean(0)
    for i, output in enumerate(outputs):
        count = min(len(output) + 1, limit)  # the longest are cut off
        yield output, terms[i, :count], attention[i, :count]


def assert_exhaustive(make_engine, obeys, *, limit=4, models=None, request=None, **options):
    """A beam that holds everything must find just the outputs that obey, in the right order."""
    models, (source,) = models or [random_model(vocabulary=7)], random_sources(4)
    expected = {}
    for output, terms, attention in every_output(models, source, limit):
        if obeys(output):
            coverage = attention.sum(0).clamp(max=1).log().sum()
            score = terms.mean() + options.get("coverage_penalty", 0) * coverage
            expected[tuple(output)] = float(score)
    asked = Request(source, **request) if request else source
    (found,) = make_engine(*models).search(
        [asked], beam_size=400, n_best=400, max_length=limit, **options
    )
    assert {tuple(h.tokens): h.score for h in found} == pytest.approx(expected, abs=1e-4)
    assert len(found) == len(expected) > 1
    assert [h.score for h in found] == sorted((h.score for h in found), reverse=True)


@pytest.mark.parametrize("prefix", [[5], [4, 4, 6]])
def test_target_prefixes(make_engine, prefix):
    assert_exhaustive(make_engine, lambda y: y[: len(prefix)] == prefix, target_prefixes=[prefix])


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_repeat_ngram_size(make_engine, size):
    def obeys(y):
        ngrams = [tuple(y[i : i + size]) for i in range(len(y) - size + 1)]
        return len(set(ngrams)) == len(ngrams)

    assert_exhaustive(make_engine, obeys, no_repeat_ngram_size=size)


@pytest.mark.parametrize("penalty", [0.2, 3])
def test_coverage_penalty(make_engine, penalty):
    assert_exhaustive(make_engine, lambda y: True, limit=3, coverage_penalty=penalty)


def test_a_required_token_comes_once_although_it_is_suppressed(make_engine):
    assert_exhaustive(
        make_engine,
        lambda y: y.count(5) == 1 and 6 not in y,
        request={"required": [5]},
        suppress_tokens=[5, 6],
    )


def test_ordered_tokens_come_in_their_order(make_engine):
    assert_exhaustive(
        make_engine,
        lambda y: [token for token in y if token > 4] == [6, 5],
        request={"required": [5, 6], "ordered": [6, 5]},
    )


def test_a_closed_prefix_is_the_whole_hypothesis(make_engine):
    engine, (source,) = make_engine(random_model(vocabulary=7)), random_sources(4)
    [[only]] = engine.search([Request(source, [5, 4], closed=True)], n_best=3)
    assert (only.tokens, only.finished) == ([5, 4], True)
    assert [only.log_prob] == pytest.approx(engine.score([source], [[5, 4]]), abs=1e-4)


@pytest.mark.parametrize("limit", [4, 5, 9])
def test_brackets_nest_and_all_come_out_before_the_limit(make_engine, limit):
    torch.manual_seed(1)  # under some weights, a beam of 60 misses one of the orders
    request = Request(random_sources(4)[0], required=[7, 6, 5, 4], brackets=[(4, 5), (6, 7)])
    (found,) = make_engine(random_model(vocabulary=8)).search(
        [request], beam_size=60, n_best=60, max_length=limit, suppress_tokens=[4, 5, 6, 7]
    )
    orders = {tuple(token for token in h.tokens if token != 1) for h in found}
    nested = {(4, 5, 6, 7), (6, 7, 4, 5), (4, 6, 7, 5), (6, 4, 5, 7)}
    assert orders == nested if limit > 4 else orders < nested


def test_an_ensemble_averages_probabilities_and_attention(make_engine):
    models = [random_model(vocabulary=7), random_model("bidirectional", vocabulary=7, width=9)]
    assert_exhaustive(make_engine, lambda y: True, limit=3, models=models, coverage_penalty=0.5)
    (source,), engine = random_sources(5), make_engine(*models)
    expected = {tuple(y): float(terms.sum()) for y, terms, _ in every_output(models, source, 3)}
    assert engine.score([source], [[6, 4]]) == pytest.approx([expected[6, 4]], abs=1e-4)


def test_an_ensemble_of_copies_equals_one_model(make_engine):
    model, sources = random_model(vocabulary=700), random_sources(3, 8)
    shortlist = Shortlist(torch.arange(100, 400), torch.randint(700, (19, 9)))
    one, three = (make_engine(*[model] * n, shortlist=shortlist).search(sources) for n in (1, 3))
    assert [best[0].tokens for best in three] == [best[0].tokens for best in one]
    assert [b[0].log_prob for b in three] == pytest.approx([b[0].log_prob for b in one], abs=1e-3)


@pytest.mark.parametrize("margin", [0, 0.7, 2, math.inf])
def test_beam_margin(make_engine, margin):
    model, (source,) = random_model(vocabulary=7), random_sources(4)
    paths = {tuple(y): terms.cumsum(0).tolist() for y, terms, _ in every_output([model], source, 4)}
    best_ended = -math.inf
    for step in range(4):
        best = max([best_ended, *(path[step] for path in paths.values() if len(path) > step)])
        paths = {
            y: p for y, p in paths.items() if len(p) <= step or best - p[step] <= margin + 1e-5
        }
        best_ended = max([best_ended, *(p[step] for p in paths.values() if len(p) == step + 1)])
    options = {"beam_size": 400, "n_best": 400, "max_length": 4, "beam_margin": margin}
    (found,) = make_engine(model).search([source], **options)
    assert {tuple(h.tokens) for h in found} == set(paths)
    assert (len(paths) == 340) == (margin == math.inf)


@pytest.mark.parametrize("penalty", [-1, 0, 1, 3])
def test_asking_for_fewer_hypotheses_gives_the_first_of_more(make_engine, penalty):
    """A search may stop early when it is asked for few."""
    model, sources = random_model(), random_sources(*[2, 5] * 4)
    model.decoder.output_bias.data[END] += 3
    engine = make_engine(model)
    few, many = (engine.search(sources, n_best=n, length_penalty=penalty) for n in (2, 5))
    assert [[h.tokens for h in best] for best in few] == [[h.tokens for h in b[:2]] for b in many]


def test_a_prefix_may_lie_outside_the_shortlist_and_the_default_limit(make_engine):
    shortlist = Shortlist(torch.tensor([6]), torch.zeros(19, 1, dtype=torch.int64))
    engine, prefix = make_engine(random_model(), shortlist=shortlist), [20, 21] * 10
    (first,), (second,) = engine.search([[END], [END]], target_prefixes=[prefix, None])
    assert first.tokens[:20] == prefix
    assert set(second.tokens) == {6}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 2},
        {"top_p": 0.6},
        {"temperature": 3, "top_k": 3, "top_p": 0.7},
    ],
    ids=str,
)
@pytest.mark.slow
def test_samples_follow_the_models_distribution(make_engine, options):
    model, (source,), count = random_model(vocabulary=7), random_sources(4), 2000
    terms = {tuple(y): terms for y, terms, _ in every_output([model], source, 2)}

    def filtered(log_probs):
        ranked = sorted(log_probs, key=log_probs.get, reverse=True)[: options.get("top_k")]
        p = (
            torch.stack([log_probs[y] for y in ranked])
            .div(options.get("temperature", 1))
            .softmax(0)
        )
        p[p.cumsum(0) - p >= options.get("top_p", 2)] = 0
        return dict(zip(ranked, (p / p.sum()).tolist(), strict=True))

    expected = {
        y: p * q
        for first, p in filtered({word: terms[word,][0] for word in WORDS}).items()
        for y, q in filtered({y: terms[y][1] for y in terms if y[0] == first}).items()
        if p * q
    }
    (drawn,) = make_engine(model).sample(
        [source], count=count, seed=0, max_length=2, batch_size=count, **options
    )
    counts = Counter(tuple(h.tokens) for h in drawn)
    assert counts.keys() <= expected.keys()
    for y, p in expected.items():
        assert abs(counts[y] - count * p) <= 4.5 * math.sqrt(count * p * (1 - p)) + 1
    for h in drawn[:20]:
        assert h.log_prob == pytest.approx(float(terms[tuple(h.tokens)].sum()), abs=1e-4)


def test_a_seed_gives_the_same_samples_in_any_batch_size(make_engine):
    engine, sources = make_engine(random_model()), random_sources(3, 5, 3)

    def draw(**options):
        return [[h.tokens for h in drawn] for drawn in engine.sample(sources, count=3, **options)]

    assert draw(seed=1, batch_size=1) == draw(seed=1) != draw(seed=2)
    assert draw() != draw()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_margin": -1}, "beam_margin"),
        ({"beam_margin": math.nan}, "beam_margin"),
        ({"coverage_penalty": math.nan}, "coverage_penalty"),
        ({"no_repeat_ngram_size": -1}, "no_repeat_ngram_size"),
        ({"target_prefixes": [[5] * 4], "max_length": 3}, r"target_prefixes\[0\].*max_length"),
        ({"target_prefixes": [[5]], "suppress_tokens": [5]}, r"target_prefixes.*suppress_tokens"),
        ({"target_prefixes": [[5, 5]], "no_repeat_ngram_size": 1}, "prefixes.*no_repeat_ngram"),
        ({"target_prefixes": [[5, END]]}, "end token"),
        ({"target_prefixes": [[99]]}, "outside a vocabulary"),
        ({"target_prefixes": [[5], [5]]}, "1 sources, but 2 target_prefixes"),
        ({"no_repeat_ngram_size": 1, "min_length": 30}, "no_repeat_ngram_size and min_length"),
        ({"temperature": 0}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"count": 0}, "count"),
    ],
    ids=str,
)
def test_rules_that_cannot_hold_are_named(options, message):
    engine = Engine(random_model())
    is_sample = options.keys() & {"temperature", "top_k", "top_p", "count"}
    with pytest.raises(ValueError, match=message):
        (engine.sample if is_sample else engine.search)([[5, END]], **options)


def test_an_ensemble_must_share_its_vocabularies():
    with pytest.raises(ValueError, match="must share their vocabularies"):
        Engine([random_model(), random_model(vocabulary=9)])
