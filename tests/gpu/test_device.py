"""What only a real GPU can show."""

import pytest
import torch
from ops.harness import HAS_GPU, KernelLog, Target, assert_close, differentiate
from toy import random_model, random_sources

from cover_fast import Engine, Translator, ops, use_backend

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


@pytest.fixture(params=["triton", "cuda"])
def library(request):
    with Target(request.param, "cuda").active() as active:
        yield active


def convolve(batch, steps, width, **where):
    """A function of tensors with a row for each sentence, and such tensors."""
    weight = torch.randn(width, width, 3, **where) * 0.5 * width**-0.5
    bias = torch.randn(width, **where)

    def run(x):
        lengths = torch.full((len(x),), steps - 1, device=x.device)
        return ops.conv_stack(x, [weight.to(x)], [bias.to(x)], lengths, activation="tanh")

    return run, [torch.randn(batch, steps, width, **where)]


def attend(batch, steps, width, **where):
    v = torch.randn(width, **where) * width**-0.5

    def run(query, memory):
        mask = (torch.arange(steps, device=query.device) > 0).expand(len(query), -1)
        return ops.additive_attention(query, memory, memory, v.to(query), mask)[0]

    return run, [torch.randn(batch, n, width, **where) for n in (2, steps)]


each_op = pytest.mark.parametrize("op", [convolve, attend])


def both_ways(function, inputs):
    """The output and the inputs' gradients, with nothing coming from the host."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    return [y.detach(), *torch.autograd.grad(y, leaves, y.detach())]


def exact(function, inputs):
    with use_backend("reference"):
        return both_ways(function, [x.double() for x in inputs])


@each_op
def test_a_batch_of_70000(library, op):
    function, inputs = op(70_000, 3, 8, device="cuda")
    assert_close(both_ways(function, inputs), exact(function, inputs))


@each_op
def test_a_row_that_starts_past_element_2_to_the_31(library, op):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 48 * 2**30:
        pytest.skip("needs 48 GiB of free GPU memory")
    function, inputs = op(2**17 + 2, 64, 256, device="cuda", dtype=torch.bfloat16)
    last = [x[-2:].clone() for x in both_ways(function, inputs)]
    assert_close(last, exact(function, [x[-2:] for x in inputs]))


@each_op
def test_a_side_stream(library, op):
    """The inputs are ready only late on that stream, so a launch on another would read zeros."""
    function, inputs = op(4, 9, 40, device="cuda")
    expected = both_ways(function, inputs)
    late = [torch.zeros_like(x) for x in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        actual = both_ways(function, list(map(torch.Tensor.copy_, late, inputs)))
    torch.cuda.synchronize()
    assert_close(actual, expected)


@each_op
def test_a_graph_replays_on_new_inputs(library, op):
    function, inputs = op(4, 9, 40, device="cuda")
    both_ways(function, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_ways(function, inputs)
    for x in inputs:
        x.normal_()
    graph.replay()
    assert_close(results, exact(function, inputs))


def test_fast_searches_the_whole_vocabulary_in_float16():
    lines = ["I have lost my keys.", "The train leaves at seven."]
    fast, plain = (
        Translator.load(device="cuda", **x) for x in ({"fast": True}, {"precision": "float16"})
    )
    assert fast.translate(lines) == Translator.load().translate(lines)
    scores = ([x[0].score for x in t.search(lines, beam_margin=2)] for t in (fast, plain))
    assert next(scores) == next(scores)


two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@two_gpus
@each_op
def test_a_device_that_is_not_the_current_one(library, op):
    function, inputs = op(4, 9, 40, device="cuda:1")
    assert_close(both_ways(function, inputs), exact(function, inputs))
    assert torch.cuda.current_device() == 0


@two_gpus
def test_an_engine_on_a_device_that_is_not_the_current_one(library):
    model, sources = random_model(), random_sources(5, 2)
    first, second = (Engine(model.to(f"cuda:{i}")).search(sources) for i in range(2))
    assert [best.tokens for (best,) in first] == [best.tokens for (best,) in second]


@each_op
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_at_the_papers_size(library, op, dtype):
    function, inputs = op(128, 50, 1000, device="cuda", dtype=dtype)
    with KernelLog() as log:
        actual = differentiate(function, inputs)
    assert {name.partition(".")[0] for name in log.seen} == {library.library}
    with use_backend("reference"):
        assert_close(actual, differentiate(function, [x.double() for x in inputs]))


def test_tf32_only_when_torchs_settings_allow_it(library, request):
    function, inputs = convolve(16, 32, 256, device="cuda")
    expected, strict = exact(function, inputs), both_ways(function, inputs)
    assert_close(strict, expected)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        rounded = both_ways(function, inputs)
    assert_close(rounded, expected, 1e-2)
    assert not torch.equal(rounded[0], strict[0])
