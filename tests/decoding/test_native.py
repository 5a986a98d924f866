"""The C++ engine against the PyTorch search."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import END, random_model, random_sources

from cover_fast import Engine, Shortlist, _cpu, use_backend
from cover_fast.config import PRESETS
from cover_fast.decoding.native import NativeSearch
from cover_fast.decoding.options import SearchOptions


@pytest.fixture(params=_cpu.supported_isas())
def each_isa(request):
    before = _cpu.active_isa()
    _cpu.select_isa(request.param)
    yield
    _cpu.select_isa(before)


def engines(model, **options):
    with use_backend("fused"):
        native = Engine(model, **options)
    assert isinstance(native._search, NativeSearch)
    with use_backend("reference"):
        return native, Engine(model, shortlist=options.get("shortlist"))


def random_shortlist(vocabulary):
    return Shortlist(
        torch.randint(4, vocabulary, (vocabulary // 3,)), torch.randint(vocabulary, (19, 3))
    )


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
def test_int8_is_close_to_float32_and_not_the_same(preset):
    model, sources = random_model(preset, width=40, vocabulary=300), random_sources(3, 8, 5)
    targets = random_sources(6, 2, 9)
    ours, exact = (engine.score(sources, targets) for engine in engines(model, precision="int8"))
    assert ours == pytest.approx(exact, rel=5e-3)
    assert ours != pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("listed", [False, True])
def test_int8_gives_the_same_bits_in_any_batch(listed):
    model, sources = random_model(width=40, vocabulary=600), random_sources(*[1, 4, 9, 14] * 16)
    engine = Engine(model, precision="int8", shortlist=random_shortlist(600) if listed else None)
    alone = engine.search(sources, n_best=5, batch_size=1)
    assert engine.search(sources, n_best=5, batch_size=7) == alone
    assert engine.search(sources[::-1], n_best=5)[::-1] == alone


def test_int8_needs_the_kernels():
    with use_backend("reference"), pytest.raises(ValueError, match="needs the CPU kernels"):
        Engine(random_model(), precision="int8")


def test_any_number_of_threads_and_callers():
    engine, sources = Engine(random_model(width=70, vocabulary=900)), random_sources(*range(1, 9))
    serial = engine.search(sources)
    with ThreadPoolExecutor(8) as pool:
        shared = list(pool.map(lambda source: engine.search([source])[0], sources))
    before = torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        shared += engine.search(sources)
    torch.set_num_threads(before)
    assert [best[0].tokens for best in shared] == [best[0].tokens for best in serial] * 3


def test_ctrl_c_stops_a_search_that_would_take_hours():
    """The timer's thread can only run if the search has let go of the GIL."""
    search = NativeSearch(random_model(width=200, vocabulary=30_000), False, None)
    options = SearchOptions(beam_size=200, min_length=10_000)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        search.search(random_sources(*[5] * 5), options)


@pytest.mark.parametrize(
    "bad",
    [
        {"sources": [[19]]},
        {"sources": [[]]},
        {"sources": [], "limits": []},
        {"limits": [0]},
        {"limits": [5, 5]},
        {"shortlists": [[23]]},
        {"shortlists": [[]]},
        {"shortlists": [[3], [3]]},
        {"banned": [-1]},
        {"beam_size": 0},
    ],
    ids=str,
)
def test_the_engine_checks_its_own_arguments(bad):
    model = NativeSearch(random_model(), True, random_shortlist(23))._model
    good = {"sources": [[3]], "limits": [5], "shortlists": [], "banned": [], "beam_size": 2}
    with pytest.raises(ValueError, match=r"range|empty|must be"):
        model.search(_cpu.Request(**good | bad, min_length=0, attention=False))


@pytest.mark.usefixtures("each_isa")
@given(rows=st.integers(1, 110), depth=st.integers(1, 70), outputs=st.integers(1, 200))
def test_products(rows, depth, outputs):
    x, weight, bias = torch.randn(rows, depth), torch.randn(outputs, depth), torch.randn(outputs)

    def rounded(t):
        most = t.abs().amax(1, keepdim=True)
        return (t.double() * (127 * torch.ones(()) / most)).round() * most / 127

    for int8, seen in (False, torch.Tensor.double), (True, rounded):
        ours = _cpu.Linear(weight.numpy(), bias.numpy(), int8)(x.numpy())
        expected = seen(x) @ seen(weight).T + bias
        assert np.linalg.norm(ours - expected.numpy()) < 1e-4 * expected.norm()


@pytest.mark.usefixtures("each_isa")
def test_int8_sums_at_the_ends_of_the_range_are_exact():
    signs = torch.cat([torch.ones(1, 4096), -torch.ones(1, 4096), torch.randn(9, 4096).sign()])
    ours = _cpu.Linear((127 * signs).numpy(), None, True)((127 * signs).numpy())
    exact = (127 * signs).long() @ (127 * signs).long().T
    assert torch.equal(torch.from_numpy(ours), exact.float())


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_int8_does_not_hide_what_is_not_finite(poison):
    x = np.ones((2, 9), np.float32)
    x[1, 8] = poison
    ours = _cpu.Linear(np.ones((3, 9), np.float32), None, True)(x)
    assert np.isfinite(ours).tolist() == [[True] * 3, [False] * 3]
