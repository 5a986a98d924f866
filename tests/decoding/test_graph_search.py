"""The search of a GPU. Without one it runs on the CPU, from a tape in place of a CUDA graph."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from gpu.replay import Tape, graph_engines
from ops.harness import GPU_VARIANTS, HAS_GPU, TOLERANCES, KernelLog, Target
from toy import END, random_model, random_sources

from cover_fast import Engine, Shortlist, use_backend
from cover_fast.config import PRESETS
from cover_fast.decoding.pytorch import graph_search
from cover_fast.decoding.pytorch.forced import force
from cover_fast.decoding.pytorch.graph_step import Shape, Step
from cover_fast.ops import kernels

DEVICE = "cuda" if HAS_GPU else "cpu"


@pytest.fixture(autouse=True)
def _exact_float32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def graph_engine(model, dtype=torch.float32, **options):
    if HAS_GPU:
        precision = str(dtype).removeprefix("torch.")
        return Engine(copy.deepcopy(model).cuda(), precision=precision, **options)
    with graph_engines(dtype):
        return Engine(model, **options)


def reference_engine(model, **options):
    with use_backend("reference"):
        return Engine(model, **options)


def model_that_ends(*arguments, **options):
    model = random_model(*arguments, **options)
    model.decoder.output_bias.data[END] += 1.5
    return model


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert [(h.tokens, h.finished) for h in ours] == [(h.tokens, h.finished) for h in theirs]
        for a, b in zip(ours, theirs, strict=True):
            assert (a.log_prob, a.score) == pytest.approx((b.log_prob, b.score), abs=1e-4)
            torch.testing.assert_close(a.attention, b.attention)


@pytest.mark.parametrize("beam", [1, 4, 33])
@pytest.mark.parametrize("preset", PRESETS)
def test_it_equals_the_reference_search(preset, beam):
    model = model_that_ends(preset, tie_embeddings=beam == 1, decoder_layers=1 + beam % 3)
    sources = random_sources(6, 1, 4, 17, 2)
    options = {"beam_size": beam, "n_best": beam, "return_attention": True, "min_length": beam % 4}
    expected = reference_engine(model).search(sources, **options)
    assert_same(graph_engine(model).search(sources, **options), expected)


@pytest.mark.parametrize("listed", [False, True], ids=["whole", "shortlist"])
@pytest.mark.parametrize("library", [pytest.param("triton", marks=pytest.mark.slow), "cuda"])
def test_on_the_kernels_it_equals_the_reference_search(library, listed):
    model, sources = model_that_ends(vocabulary=1100), random_sources(5, 2)
    model.decoder.output_bias.data[END] += 3
    shortlist = Shortlist(torch.tensor([7]), torch.randint(900, (19, 3))) if listed else None
    options = {"beam_size": 3, "n_best": 3, "max_length": 4, "return_attention": True}
    expected = reference_engine(model, shortlist=shortlist).search(sources, **options)
    with Target(library, DEVICE).active():
        engine = graph_engine(model, shortlist=shortlist)
        with KernelLog() as log:
            assert_same(engine.search(sources, **options), expected)
    step = {f"{library}.additive_attention", "cuda.beam_cell", "cuda.advance_beams"}
    assert log.seen == {f"{library}.conv_layer", *step}


@pytest.mark.parametrize(
    "variant", [v for v in GPU_VARIANTS if v.library == "cuda" and v.dtype.itemsize == 2], ids=str
)
def test_in_16_bits_log_probabilities_are_those_of_forced_decoding(variant):
    model, sources = random_model(), random_sources(5, 2)
    with variant.active():
        found = graph_engine(model, variant.dtype).search(sources, min_length=5, max_length=5)
    terms, _ = force(model, sources, [best.tokens for (best,) in found])
    expected = pytest.approx(terms[:, :5].sum(1).tolist(), rel=TOLERANCES[variant.dtype])
    assert [best.log_prob for (best,) in found] == expected


def test_attention_is_float32_in_any_precision():
    engine = graph_engine(random_model(), torch.bfloat16)
    ((best,),) = engine.search(random_sources(3), max_length=2, return_attention=True)
    assert best.attention.dtype == torch.float32


def test_the_encoders_first_call_does_not_lay_out_its_weights_again(monkeypatch):
    """On a GPU that would move them, on the stream of one thread and under those of the others."""
    engine = graph_engine(random_model())
    monkeypatch.setattr(torch.nn.LSTM, "flatten_parameters", lambda _: pytest.fail("laid out"))
    engine._search._model.encoder(torch.ones(1, 2, 14, device=DEVICE))


def test_without_the_cuda_module_torchs_ops_take_the_step(monkeypatch):
    model, sources = model_that_ends(), random_sources(4, 2)
    expected = reference_engine(model).search(sources)
    absent = replace(kernels.CUDA, module="no_such_module")
    for op in ("lstm_cell", "beam_cell", "advance_beams"):
        monkeypatch.setitem(kernels.KERNELS, op, {DEVICE: (absent,)})
    with use_backend("auto"), pytest.warns(RuntimeWarning, match="put an nvcc") as caught:
        assert_same(graph_engine(model).search(sources), expected)
    assert [w.category for w in caught].count(RuntimeWarning) == 1
    with use_backend("fused"), pytest.raises(RuntimeError, match="cannot run beam_cell"):
        graph_engine(model).search(sources)


def test_a_graph_is_recorded_once_and_keeps_nothing_of_its_last_batch():
    model = model_that_ends()
    engine, reference = graph_engine(model), reference_engine(model)
    requests = [
        (random_sources(16, 9, 9, 7, 7, 3), {"suppress_tokens": [5, 6, END]}),
        (random_sources(2, 1, 3, 2, 1), {"min_length": 0}),
        (random_sources(4, 9, 1, 1, 5, 2), {"min_length": 3, "max_length": 40}),
    ]
    for sources, options in requests:
        assert_same(*(e.search(sources, n_best=5, **options) for e in (engine, reference)))
    assert engine._search._search._recorded.cache_info().misses == 1


def test_old_graphs_make_way_and_all_go_with_their_engine(monkeypatch):
    monkeypatch.setattr(graph_search, "_MAX_GRAPHS", 2)
    model, sources = model_that_ends(), random_sources(4)
    engine, reference = graph_engine(model), reference_engine(model)
    for beam in (1, 2, 3, 2, 1):
        assert_same(*(e.search(sources, beam_size=beam) for e in (engine, reference)))
    assert engine._search._search._recorded.cache_info().currsize == 2
    weight = weakref.ref(engine._search._model.decoder.output_bias)
    del engine
    gc.collect()
    assert weight() is None


def test_shapes_are_few_and_waste_little():
    batches = {n: Shape.fitting(n, 1, 5, False).sentences for n in range(1, 257)}
    lengths = {n: Shape.fitting(1, n, 5, False).source_length for n in range(1, 201)}
    assert all(n <= size < 1.5 * n for n, size in batches.items())
    assert all(n <= size for n, size in lengths.items())
    assert (len(set(batches.values())), len(set(lengths.values()))) == (16, 5)


def test_it_stops_soon_after_the_last_hypothesis_ends(monkeypatch):
    model, steps, run = random_model(), [], graph_search._run
    model.decoder.output_bias.data[END] = 30
    monkeypatch.setattr(graph_search, "_run", lambda *a: steps.extend(run(*a)) or steps)
    ((best,),) = graph_engine(model).search(random_sources(3), min_length=2, max_length=500)
    assert (len(best.tokens), len(steps)) == (2, 6)


def test_a_step_leaves_the_host_out_of_it():
    """On the meta device no tensor can be read, and one left on the CPU is an error."""
    decoder = random_model().decoder.requires_grad_(False).to("meta")
    step = Step(decoder, Shape(2, 16, 5, True), True, "auto")
    with Tape() as tape:
        step.advance()
    tensors = [x for _, args, _, _ in tape.calls for x in args if isinstance(x, torch.Tensor)]
    assert {x.device.type for x in tensors} == {"meta"}


def test_inference_mode_and_autocast_leave_no_trace():
    model, sources = model_that_ends(), random_sources(4, 2)
    expected = reference_engine(model).search(sources)
    with torch.inference_mode(), torch.autocast(DEVICE):
        engine = graph_engine(model)
        assert_same(engine.search(sources), expected)
    assert_same(engine.search(sources), expected)


def test_eight_threads_on_one_engine():
    model, batches = model_that_ends(), [random_sources(n, 3) for n in range(1, 9)]
    engine = graph_engine(model)

    def search(sources):
        with torch.cuda.stream(torch.cuda.Stream() if HAS_GPU else None):
            return engine.search(sources)

    with ThreadPoolExecutor(8) as pool:
        for sources, found in zip(batches, pool.map(search, batches), strict=True):
            assert_same(found, reference_engine(model).search(sources))
