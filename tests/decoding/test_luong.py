"""The native engine's Luong decoder, and OpenNMT-py's endings, against the PyTorch search."""

from itertools import product

import pytest
import torch
from toy import (
    END,
    LUONG,
    OPENNMT,
    is_native,
    random_luong,
    random_model,
    random_shortlist,
    random_sources,
)

from cover_fast import Engine, load_model, use_backend
from cover_fast.convert.opennmt import convert
from cover_fast.store.settings import ENDINGS, SearchSettings


def engines(models, settings=None, **options):
    pair = []
    for backend in ("fused", "reference"):
        with use_backend(backend):
            pair.append(Engine(models, **options))
        pair[-1]._settings = settings or SearchSettings()
    assert list(map(is_native, pair)) == [True, False]
    return pair


def assert_same(pair, sources, **options):
    results = (engine.search(sources, return_attention=True, **options) for engine in pair)
    for ours, theirs in zip(*results, strict=True):
        assert [h.tokens for h in ours] == [h.tokens for h in theirs]
        for a, b in zip(ours, theirs, strict=True):
            assert a.score == pytest.approx(b.score, abs=1e-4)
            torch.testing.assert_close(a.attention, b.attention, atol=1e-4, rtol=0)


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("kind", LUONG)
@pytest.mark.parametrize("width", [2, 38])
def test_float32_finds_what_pytorch_finds(kind, width):
    model = random_luong(kind, width=width)
    model.decoder.output_bias.data[END] += 2
    assert_same(engines(model), random_sources(1, 19, 4), beam_size=7, n_best=3, max_length=6)


def test_with_a_shortlist_in_an_ensemble_with_the_other_decoder():
    models = [random_luong("dot"), random_model(), random_luong("additive")]
    assert_same(engines(models, shortlist=random_shortlist(23)), random_sources(3, 6), n_best=2)


@pytest.mark.parametrize("kind", LUONG)
@pytest.mark.parametrize(("precision", "error"), [("int8", 5e-3), ("int4", 8e-2)])
def test_a_lower_precision_is_close(kind, precision, error):
    model, pairs = random_luong(kind, width=140), (random_sources(3, 8), random_sources(9, 6))
    ours, exact = (Engine(model, precision=x).score(*pairs) for x in (precision, "float32"))
    assert ours == pytest.approx(exact, rel=error)
    assert ours != exact


@pytest.mark.parametrize("kind", LUONG)
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_results_have_the_same_bits_with_any_threads_and_in_any_company(kind, precision):
    model, sources = random_luong(kind, width=300), random_sources(*[1, 20, 9] * 2)
    model.decoder.output_bias.data[END] += 2
    one, three = (Engine(model, precision=precision, threads=n) for n in (1, 3))
    options = {"beam_size": 7, "n_best": 3, "max_length": 4}
    alone = one.search(sources, batch_size=1, **options)
    assert three.search(sources, batch_size=4, **options) == alone
    assert three.search(sources[1:2], **options) == alone[1:2]


@pytest.mark.parametrize("n_best", [1, 3])
def test_each_ending_stops_where_pytorch_stops(n_best, tmp_path):
    convert(OPENNMT / "v2.pt", tmp_path)  # a random model would end all at once, or never
    model, sources = load_model(tmp_path), list(product(range(4, 12), repeat=2))
    found = set()
    for ending in ENDINGS:
        settings = SearchSettings(ending=ending, length_offset=1, min_length=0, bars_special=False)
        pair = engines(model, settings)
        assert_same(pair, sources, n_best=n_best, length_penalty=2.0)
        found.add(str(pair[0].search(sources, n_best=n_best, length_penalty=2.0)))
    assert len(found) == (4 if n_best > 1 else 3)  # for one hypothesis, top is top-once


def test_the_limit_follows_the_settings():
    model = random_luong("dot")
    model.decoder.output_bias.data[END] = -50
    for engine in engines(model, SearchSettings(limit_ratio=1.25, limit_extra=5, limit_cap=12)):
        found = engine.search(random_sources(1, 5, 9))
        assert [len(best[0].tokens) for best in found] == [6, 11, 12]
