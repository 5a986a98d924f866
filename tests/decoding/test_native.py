"""The C++ engine against the PyTorch search."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import END, NUMBER_MODEL, is_native, random_model, random_shortlist, random_sources

from cover_fast import Engine, _engine, save_model, use_backend
from cover_fast.config import PRESETS
from cover_fast.decoding import native
from cover_fast.decoding.options import Request, SearchOptions
from cover_fast.model.decoder import Decoder
from cover_fast.model.seq2seq import pad_ids
from cover_fast.store.arrays import Array


def engines(model, **options):
    with use_backend("fused"):
        ours = Engine(model, **options)
    assert is_native(ours)
    with use_backend("reference"):
        return ours, Engine(model, shortlist=options.get("shortlist"))


@pytest.mark.usefixtures("each_isa")
@settings(max_examples=30)
@given(
    preset=st.sampled_from(list(PRESETS)),
    shape=st.fixed_dictionaries(
        {
            "width": st.sampled_from([1, 7, 16, 33, 70]),
            "vocabulary": st.sampled_from([6, 64, 257, 700]),
            "decoder_layers": st.integers(1, 3),
            "conv_layers": st.integers(0, 2),
            "kernel_size": st.sampled_from([1, 3, 5]),
            "activation": st.sampled_from(["relu", "tanh", "sigmoid"]),
            "tie_embeddings": st.booleans(),
        }
    ),
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=6),
    beam=st.integers(1, 9),
    limits=st.tuples(st.integers(0, 3), st.integers(3, 7)),
    listed=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_float32_finds_what_pytorch_finds(preset, shape, lengths, beam, limits, listed, seed):
    torch.manual_seed(seed)
    model, sources = random_model(preset, **shape), random_sources(*lengths)
    model.decoder.output_bias.data[END] += 2
    options = {"beam_size": beam, "n_best": beam, "return_attention": True}
    options |= {"min_length": limits[0], "max_length": limits[1]}
    pair = engines(model, shortlist=random_shortlist(shape["vocabulary"]) if listed else None)
    for ours, theirs in zip(*(engine.search(sources, **options) for engine in pair), strict=True):
        assert [h.score for h in ours] == pytest.approx([h.score for h in theirs], abs=1e-4)
        known = {tuple(h.tokens): h for h in theirs}  # near-ties may come in either order
        for h in ours:
            assert h.finished == known[tuple(h.tokens)].finished
            torch.testing.assert_close(h.attention, known[tuple(h.tokens)].attention)


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("float16", 1e-6, 5e-4), ("int8", 1e-6, 5e-3), ("int4", 2e-3, 8e-2)],
)
def test_a_lower_precision_is_close_to_float32_and_not_the_same(preset, precision, least, most):
    model, sources = random_model(preset, width=140, vocabulary=300), random_sources(3, 8, 5)
    targets, pair = random_sources(6, 2, 9), engines(model, precision=precision)
    ours, exact = (engine.score(sources, targets) for engine in pair)
    assert ours == pytest.approx(exact, rel=most)
    assert ours != pytest.approx(exact, rel=least)


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("width", [3, 32, 41])
def test_float16_keeps_its_embeddings_in_half_precision(width):
    model, sources = random_model(width=width), random_sources(3, 8)
    expected = Engine(model, precision="float16").search(sources)
    for embedding in model.embedding, model.decoder.embedding:
        embedding.half().float()
    assert Engine(model, precision="float16").search(sources) == expected


@pytest.mark.parametrize("precision", ["float32", "float16", "int8", "int4"])
def test_a_search_gives_the_log_probabilities_that_scoring_gives(precision):
    model, sources = random_model(width=40, vocabulary=600), random_sources(3, 9)
    model.decoder.output_bias.data[END] += 5
    engine = Engine(model, precision=precision)
    for source, found in zip(sources, engine.search(sources, n_best=5), strict=True):
        assert all(h.finished for h in found)
        assert engine.score([source] * 5, [h.tokens for h in found]) == [h.log_prob for h in found]


@pytest.mark.parametrize("precision", ["float32", "float16", "int8", "int4"])
def test_the_tables_of_products_change_no_result(precision):
    """They are empty for the first search, and serve the third."""
    engine, sources = Engine(random_model(width=40), precision=precision), random_sources(9, 4)
    first, _, third = (engine.search(sources, n_best=5) for _ in range(3))
    assert third == first


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_loading_gives_the_engine_that_the_model_gives(tmp_path, dtype):
    model, sources = random_model("bidirectional", tie_embeddings=True), random_sources(3, 7)
    save_model(model, tmp_path, dtype=dtype)
    assert Engine.load(tmp_path).search(sources) == Engine(model.to(dtype)).search(sources)


@pytest.mark.parametrize("precision", ["float16", "int8", "int4"])
def test_a_lower_precision_needs_the_kernels(precision):
    with use_backend("reference"), pytest.raises(ValueError, match="needs the CPU kernels"):
        Engine(random_model(), precision=precision)


def test_without_the_module_a_search_runs_in_pytorch(monkeypatch):
    monkeypatch.setattr(native, "problem", lambda: "it is not built")
    with use_backend("auto"):
        assert not is_native(Engine(random_model()))
    with use_backend("fused"), pytest.raises(RuntimeError, match="fused, but it is not built"):
        Engine(random_model())


@pytest.mark.parametrize(
    "bad",
    [{"source": [19]}, {"source": []}, {"prefix": [23]}, {"required": [-1]}, {"suppress": [23]}],
    ids=str,
)
def test_the_module_checks_the_ids_that_it_is_given(bad):
    search, fields = Engine(random_model())._search, {"source": [END], "limit": 5} | bad
    options = SearchOptions(suppress_tokens=fields.pop("suppress", ()))
    with pytest.raises(ValueError, match=r"range|empty"):
        search.search([Request(**fields)], options)


def test_the_module_checks_the_size_of_each_weight():
    model = random_model()
    arrays = {name: Array.of(x) for name, x in model.state_dict().items()}
    arrays["decoder.readout.bias"] = Array.of(torch.zeros(2))
    with pytest.raises(ValueError, match=r"decoder\.readout\.bias does not have the shape"):
        _engine.Engine([(model.config, arrays)], "int8", None, 1)


@pytest.mark.parametrize("name", ["decoder", "attention_score", "activation"])
def test_the_module_refuses_a_name_that_it_does_not_know(name):
    model = random_model()
    arrays = {key: Array.of(x) for key, x in model.state_dict().items()}
    fields = {key: getattr(model.config, key) for key in dir(model.config) if key[0] != "_"}
    config = SimpleNamespace(**fields | {name: "other"})
    with pytest.raises(ValueError, match=f"has no {name} 'other'"):
        _engine.Engine([(config, arrays)], "float32", None, 1)


def test_a_decoder_with_its_own_equations_is_trained_and_searched_by_them():
    class Reversed(Decoder):
        def advance(self, previous, state, memory):
            features, weights = super().advance(previous, state, memory)
            return features.flip(2), weights

    model, (source, target) = random_model(), random_sources(5, 4)
    before = model.loss(pad_ids([source]), pad_ids([target])).item()
    weights, model.decoder = model.decoder.state_dict(), Reversed(model.config).eval()
    model.decoder.load_state_dict(weights)
    log_probs = model(pad_ids([source]), pad_ids([target]))[0].log_softmax(1)
    expected = log_probs[range(len(target)), target].mean().item()
    assert -expected != pytest.approx(before, abs=0.01)
    with use_backend("auto"):
        assert model.loss(pad_ids([source]), pad_ids([target])).item() == pytest.approx(-expected)
        [score] = Engine(model).score([source], [target[:-1]])
    assert score / len(target) == pytest.approx(expected, rel=1e-5)


def test_int4_spends_no_precision_on_what_the_output_rows_share():
    model, pair = random_model(width=40), (random_sources(5), random_sources(9))
    before = Engine(model, precision="int4").score(*pair)
    model.decoder.output_weight.data += 10 * torch.randn(42)
    assert Engine(model, precision="int4").score(*pair) == pytest.approx(before, rel=5e-3)


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_shortlist_is_the_whole_layer_with_the_other_tokens_ruled_out(precision):
    model, shortlist = random_model(width=140, vocabulary=300), random_shortlist(300)
    sources, options = random_sources(3, 9), {"n_best": 5, "max_length": 6}
    results = Engine(model, precision=precision, shortlist=shortlist).search(sources, **options)
    bias = model.decoder.output_bias.data.clone()
    for source, found in zip(sources, results, strict=True):
        kept = torch.as_tensor(shortlist.candidates(source))
        model.decoder.output_bias.data.fill_(-1e4)[kept] = bias[kept]
        [expected] = Engine(model, precision=precision).search([source], **options)
        assert [h.tokens for h in found] == [h.tokens for h in expected]
        assert [h.score for h in found] == pytest.approx([h.score for h in expected], abs=1e-4)


def test_fast_chooses_only_what_is_not_given(tmp_path):
    sources = [[5, 6, 7, END]]

    def search(n_best=1, beam_margin=None, folder=NUMBER_MODEL, **options):
        return Engine.load(folder, **options).search(
            sources, n_best=n_best, beam_margin=beam_margin
        )

    spelled_out = {"precision": "int8", "shortlist": True}
    assert search(fast=True) == search(beam_margin=2, **spelled_out) != search()
    assert search(5, fast=True) == search(5, **spelled_out) != search(5, 0, **spelled_out)
    assert search(fast=True, precision="float32", shortlist=False) == search(beam_margin=2)
    save_model(random_model(), tmp_path)  # with no shortlist
    assert search(folder=tmp_path, fast=True) == search(1, 2, tmp_path, precision="int8")
