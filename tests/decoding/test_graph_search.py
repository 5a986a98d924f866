"""The search of a GPU. Without one it runs on the CPU, from tapes in place of CUDA graphs."""

import copy
import gc
import itertools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest
import torch
from gpu.launches import count_launches, torchs_launches
from gpu.replay import Tape, aten, graph_engines
from ops.harness import HAS_GPU, TOLERANCES, KernelLog, Target
from torch.utils._pytree import tree_leaves
from toy import END, LUONG, random_luong, random_model, random_sources

from cover_fast import Engine, Shortlist, use_backend
from cover_fast.config import PRESETS
from cover_fast.decoding.options import Request
from cover_fast.decoding.pytorch import search
from cover_fast.decoding.pytorch import snapshot as snapshots
from cover_fast.decoding.pytorch.beam import Beam
from cover_fast.decoding.pytorch.forced import force
from cover_fast.decoding.pytorch.workspace import Shape, Workspace
from cover_fast.ops import kernels
from cover_fast.ops.libraries import CUDA
from cover_fast.store.settings import SearchSettings

DEVICE = "cuda" if HAS_GPU else "cpu"


@pytest.fixture(autouse=True)
def _exact_float32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def graph_engine(model, dtype=torch.float32, **options):
    if HAS_GPU:
        precision = str(dtype).removeprefix("torch.")
        models = copy.deepcopy(model if isinstance(model, list) else [model])
        return Engine([x.cuda() for x in models], precision=precision, **options)
    with graph_engines(dtype):
        return Engine(model, **options)


def reference_engine(model, **options):
    with use_backend("reference"):
        return Engine(model, **options)


def recordings(engine):
    return engine._search.backend._recording.cache_info()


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


@pytest.mark.parametrize("kind", LUONG)
def test_luongs_decoder_gives_the_models_own_probabilities(kind):
    model, sources = random_luong(kind), random_sources(5, 2)
    results = graph_engine(model).search(sources, n_best=3, max_length=4, return_attention=True)
    for source, found in zip(sources, results, strict=True):
        for h in found:
            target = torch.tensor([h.tokens + [END] * h.finished])
            log_p = (
                model(torch.tensor([source]), target).log_softmax(2).gather(2, target[..., None])
            )
            assert h.log_prob == pytest.approx(log_p.sum().item(), abs=1e-4)
            attention = force(model, [source], [h.tokens])[1][0, : target.size(1)]
            torch.testing.assert_close(h.attention, attention.detach())


@pytest.mark.parametrize("ending", ["top", "top-once", "top-and-beam"])
def test_endings_that_give_up_their_places(ending):
    model, sources = model_that_ends(), random_sources(*range(1, 9))
    engine = graph_engine(model)
    engine._settings = SearchSettings(ending=ending)
    results = engine.search(sources, beam_size=3, n_best=2, max_length=8)
    for source, found in zip(sources, results, strict=True):
        live, ended, top_ended = [([], 0.0)], [], False
        while live:
            logits = model(
                torch.tensor([source] * len(live)), torch.tensor([[*x, 1] for x, _ in live])
            )
            best = sorted(
                (-total - log_p, [*tokens, token])
                for (tokens, total), row in zip(live, logits[:, -1].log_softmax(1), strict=True)
                for token, log_p in enumerate(row.tolist())
                if token not in (0, 2) and (tokens or token != END)
            )[:3]
            over = [tokens[-1] == END or len(tokens) == 8 for _, tokens in best]
            ended += [(cost / len(x), x) for cost, x in itertools.compress(best, over)]
            live = [(x, -cost) for (cost, x), done in zip(best, over, strict=True) if not done]
            top_ended = over[0] or (top_ended and ending != "top")
            if top_ended and len(ended) >= (3 if ending == "top-and-beam" else 2):
                break
        assert [h.tokens + [END] * h.finished for h in found] == [x for _, x in sorted(ended)[:2]]


def random_shortlist(vocabulary):
    return Shortlist(torch.tensor([7]), torch.randint(vocabulary, (19, 3)))


def test_every_rule_equals_the_reference_search_and_one_recording_serves_them():
    models = [model_that_ends(), model_that_ends("bidirectional"), model_that_ends("no-attention")]
    options = {"shortlist": random_shortlist(23)}
    engines = graph_engine(models, **options), reference_engine(models, **options)
    first, second = random_sources(9, 8)
    requests = [Request(first, [9, 9]), Request(second, [], [20, 21, 22], [(21, 20)])]
    for options in {"beam_margin": 1.5}, {"no_repeat_ngram_size": 2}, {"coverage_penalty": 0.3}:
        options |= {"n_best": 5, "max_length": 7, "return_attention": True}
        assert_same(*(engine.search(requests, **options) for engine in engines))
    assert recordings(engines[0]).misses == 1
    options = {"count": 3, "seed": 1, "top_k": 9, "top_p": 0.9, "temperature": 2, "max_length": 7}
    assert_same(*(engine.sample(requests, **options) for engine in engines))


@pytest.fixture
def on_the_kernels(request):
    """Both libraries, with the one named preferred, and no longer sources than the test's own."""
    other = "triton" if request.param == "cuda" else "cuda"
    bucket = Shape.bucket
    with (
        Target(other, DEVICE).active(),
        Target(request.param, DEVICE).active(),
        mock.patch.object(Shape, "bucket", lambda s, n: bucket(s, n)._replace(source_length=s[1])),
    ):
        yield request.param


@pytest.mark.slow
@pytest.mark.parametrize("listed", [False, True], ids=["whole", "shortlist"])
@pytest.mark.parametrize("on_the_kernels", ["triton", "cuda"], indirect=True)
def test_on_the_kernels_it_equals_the_reference_search(on_the_kernels, listed):
    model, sources = model_that_ends(width=6, conv_layers=1), random_sources(3, 2)
    shortlist = random_shortlist(23) if listed else None
    options = {"beam_size": 3, "n_best": 3, "max_length": 4, "return_attention": True}
    expected = reference_engine(model, shortlist=shortlist).search(sources, **options)
    engine = graph_engine(model, shortlist=shortlist)
    with KernelLog() as log:
        assert_same(engine.search(sources, **options), expected)
    shared = {f"{on_the_kernels}.{op}" for op in ("conv_layer", "additive_attention")}
    layers = {f"triton.step_{layer}" for layer in ("linear", "lstm", "recurrence")}
    assert log.seen == {*shared, *layers, "cuda.advance_beams"}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("on_the_kernels", ["cuda"], indirect=True)
def test_in_16_bits_log_probabilities_are_those_of_forced_decoding(on_the_kernels, dtype):
    model, sources = random_model(width=6, conv_layers=1), random_sources(3, 2)
    found = graph_engine(model, dtype).search(sources, beam_size=2, min_length=4, max_length=4)
    terms, _ = force(model, sources, [best.tokens for (best,) in found])
    expected = pytest.approx(terms[:, :4].sum(1).tolist(), rel=TOLERANCES[dtype])
    assert [best.log_prob for (best,) in found] == expected


def taped_step(model, shape, device=DEVICE, backend="fused"):
    models = [snapshots.snapshot(model, torch.float32, backend, fixed_shapes=True).to(device)]
    workspace = Workspace(models, shape, backend)
    workspace.start()
    workspace.step(False)
    with Tape() as tape:
        workspace.step(True)
    return tape


@pytest.mark.parametrize("on_the_kernels", ["cuda"], indirect=True)
@pytest.mark.slow
def test_a_step_has_9_launches_and_copies_no_state(on_the_kernels):
    model = random_model(width=6, conv_layers=0, tie_embeddings=True)
    tape = taped_step(model, Shape(1, 2, 5, 4, 8, True, False))
    assert count_launches(tape) == 9
    assert torchs_launches(tape) == [aten.embedding]


@pytest.mark.parametrize("on_the_kernels", ["triton"], indirect=True)
def test_the_encoder_multiplies_its_inputs_once_and_copies_no_weights(on_the_kernels):
    from cover_fast.ops.triton.common import Placement

    model = random_model(width=6, conv_layers=1).to(DEVICE)
    model = snapshots.snapshot(model, torch.float32, "fused", fixed_shapes=True)
    source = torch.tensor(random_sources(3), device=DEVICE)
    model.encode(source)  # its self-tests
    with mock.patch.object(Placement, "launch", autospec=True) as launch:
        model.encode(source)
    products = "_linear", "_recurrence", "_convolve_part"
    names = {x.data_ptr(): name for name, x in model.named_parameters()}
    read = [
        names[x.data_ptr()].removeprefix("encoder.encoder.")
        for call in launch.call_args_list
        if call.args[1].__name__ in products
        for x in call.args[3:]
        if isinstance(x, torch.Tensor) and x.dim() > 1 and x.data_ptr() in names
    ]
    layers = [[f"weight_ih_l{i}", f"bias_ih_l{i}", *[f"weight_hh_l{i}"] * 3] for i in range(2)]
    assert read == [*layers[0], *layers[1], "convs.0.weight"]


def test_with_a_shortlist_a_step_at_the_papers_size_reads_26m_weights():
    with torch.device("meta"):
        model = random_model(vocabulary=40_000, hidden_size=1000, embedding_size=1000)
    read = {}
    for listed in (False, True):
        shape = Shape(1, 25, 5, 21, 2000 if listed else 40_000, listed, False).bucket(40_000)
        with mock.patch.object(snapshots, "_is_finite"):
            tape = taped_step(model, shape, "meta", "auto")
        inputs = tree_leaves([args for f, args, *_ in tape.calls if f != aten.embedding.default])
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        assert {x.device.type for x in tensors} == {"meta"}  # so the host has no part in it
        read[listed] = round(sum(x.numel() for x in tensors if x.numel() >= 10**6) / 1e6)
    assert read == {False: 64, True: 26}


def test_a_search_runs_no_python_of_the_models_once_its_bucket_is_recorded(monkeypatch):
    model, sources = model_that_ends("bidirectional"), random_sources(4, 9)
    engine, expected = graph_engine(model), reference_engine(model).search(sources)
    engine.search(random_sources(12, 3))
    monkeypatch.setattr(torch.nn.Module, "__call__", lambda *_, **__: pytest.fail("a layer ran"))
    assert_same(engine.search(sources), expected)


def test_a_long_source_is_encoded_outside_a_graph(monkeypatch):
    monkeypatch.setattr(search, "_MAX_RECORDED_SOURCE", 8)
    model = model_that_ends()
    engine = graph_engine(model)
    for sources in random_sources(9), random_sources(11):
        assert_same(engine.search(sources), reference_engine(model).search(sources))


def test_attention_is_float32_in_any_precision():
    engine = graph_engine(random_model(), torch.bfloat16)
    ((best,),) = engine.search(random_sources(3), max_length=2, return_attention=True)
    assert best.attention.dtype == torch.float32


def test_without_the_cuda_module_torchs_ops_take_the_step(monkeypatch):
    model, sources = model_that_ends(), random_sources(4, 2)
    expected = reference_engine(model).search(sources)
    absent = replace(CUDA, module="no_such_module")
    for op in ("lstm_cell", "advance_beams"):
        monkeypatch.setitem(kernels.KERNELS, op, {DEVICE: (absent,)})
    with use_backend("auto"), pytest.warns(RuntimeWarning, match="put an nvcc") as caught:
        assert_same(graph_engine(model).search(sources), expected)
    assert [w.category for w in caught].count(RuntimeWarning) == 1
    with (
        use_backend("fused"),
        pytest.raises(RuntimeError, match=r"cannot run (step_linear|lstm_cell)"),
    ):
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
    assert recordings(engine).misses == 1


def test_old_graphs_make_way_and_all_go_with_their_engine(monkeypatch):
    monkeypatch.setattr(search, "_MAX_RECORDINGS", 2)
    model, sources = model_that_ends(), random_sources(4)
    engine, reference = graph_engine(model), reference_engine(model)
    for beam in (1, 2, 3, 2, 1):
        assert_same(*(e.search(sources, beam_size=beam) for e in (engine, reference)))
    assert recordings(engine).currsize == 2
    weight = weakref.ref(engine._search.backend._models[0].decoder.output_bias)
    del engine
    gc.collect()
    assert weight() is None


def test_shapes_are_few_and_waste_little():
    shapes = {n: Shape(n, n, 5, n, 100 * n, True, False).bucket(20_000) for n in range(1, 201)}
    for n, shape in shapes.items():
        assert n <= shape.sentences < 1.5 * n
        assert n <= shape.source_length < max(17, 1.5 * n)
        assert 100 * n <= shape.columns <= min(150 * n, 20_000)
    assert [len(set(sizes)) for sizes in zip(*shapes.values(), strict=True)][:4] == [16, 9, 1, 1]


def test_it_stops_soon_after_the_last_hypothesis_ends():
    model = random_model()
    model.decoder.output_bias.data[END] = 30
    with mock.patch.object(Beam, "results", autospec=True, side_effect=Beam.results) as results:
        ((best,),) = graph_engine(model).search(random_sources(3), min_length=2, max_length=500)
    assert (len(best.tokens), results.call_args.args[1]) == (2, 6)


def test_inference_mode_and_autocast_leave_no_trace():
    model, sources = model_that_ends(), random_sources(4, 2)
    expected = reference_engine(model).search(sources)
    with torch.inference_mode(), torch.autocast(DEVICE):
        engine = graph_engine(model)
        assert_same(engine.search(sources), expected)
    assert_same(engine.search(sources), expected)


def test_pickling_works_without_graphs_and_says_what_to_do_with_them():
    model, sources = model_that_ends(), random_sources(4)
    engine = reference_engine(model)
    assert pickle.loads(pickle.dumps(engine)).search(sources) == engine.search(sources)
    with pytest.raises(TypeError, match=r"use Engine\.load"):
        pickle.dumps(graph_engine(model))


def test_eight_threads_on_one_engine():
    model, batches = model_that_ends(), [random_sources(n, 3) for n in range(1, 9)]
    engine = graph_engine(model)

    def search(sources):
        with torch.cuda.stream(torch.cuda.Stream() if HAS_GPU else None):
            return engine.search(sources)

    with ThreadPoolExecutor(8) as pool:
        for sources, found in zip(batches, pool.map(search, batches), strict=True):
            assert_same(found, reference_engine(model).search(sources))
