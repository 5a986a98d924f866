"""The LSTM kernel, through `CoveREncoder` and through `torch.ops`."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import LAYOUTS, KernelLog, Target, assert_close, differentiate
from torch.func import functional_call

from cover_fast import CoveREncoder, _cpu, use_backend
from cover_fast.ops import reference
from cover_fast.ops.packing import present

OPS = torch.ops.cover_fast_cpu
REFUSAL = ValueError, RuntimeError  # which of them depends on torch's version


@pytest.fixture(autouse=True)
def _fused():
    with use_backend("fused"):
        yield


@pytest.fixture(params=sorted({*_cpu.supported_isas()} & {"avx512", "avx2", "portable"}))
def isa(request):
    with Target("cpu", isa=request.param).active():
        yield


def case(width, lengths, *, inputs=5, with_hx=True, **options):
    """A function of x, any hx and the weights; and those tensors, with NaN in the padding."""
    encoder = CoveREncoder(inputs, width, activation="tanh", **{"conv_layers": 0} | options)
    x = torch.randn(max(lengths), len(lengths), inputs)
    x[torch.arange(len(x))[:, None] >= torch.tensor(lengths)] = torch.nan
    hx = torch.randn(2 * with_hx, encoder.num_layers << encoder.bidirectional, len(lengths), width)
    names, weights = zip(*encoder.named_parameters(), strict=True)

    def run(x, *others):
        given = dict(zip(names, others[len(hx) :], strict=True))
        arguments = x, others[: len(hx)] or None
        output, state = functional_call(encoder, given, arguments, {"lengths": lengths})
        return output, *state

    return run, [x, *hx, *weights]


def assert_equals_torchs_lstm(run, tensors):
    with use_backend("reference"), KernelLog() as log:
        expected = differentiate(run, [x.double() for x in tensors])
    assert not log.seen
    with KernelLog() as log:
        assert_close(differentiate(run, tensors), expected)
    assert {"cpu.recurrent_layer", "cpu.recurrent_layer_backward"} <= log.seen
    with torch.no_grad():
        assert_close(run(*tensors), expected[:3])


@settings(max_examples=25)
@given(
    width=st.sampled_from([2, 7, 16, 33, 70]),
    inputs=st.sampled_from([1, 9, 67]),
    lengths=st.lists(st.integers(0, 9), min_size=1, max_size=14).filter(any),
    with_hx=st.booleans(),
    bias=st.booleans(),
    bidirectional=st.booleans(),
    num_layers=st.integers(1, 2),
    conv_layers=st.integers(0, 1),
)
def test_any_shape_and_option(isa, width, lengths, **options):
    torch.manual_seed(0)
    assert_equals_torchs_lstm(*case(width, lengths, **options))


@pytest.mark.parametrize(
    ("width", "lengths"),
    [
        pytest.param(1, [3, 1, 2], id="one unit"),
        pytest.param(257, [2, 1], id="weights as they lie"),
        pytest.param(130, [*range(1, 8)] * 8, id="packed weights, several groups of sentences"),
        pytest.param(6, [*range(40, 90)], id="several spans of steps"),
        pytest.param(3, [2] * 2100, id="a step larger than a span"),
    ],
)
@pytest.mark.parametrize("with_hx", [False, True])
def test_each_way_through_the_kernel(isa, width, lengths, with_hx):
    assert_equals_torchs_lstm(*case(width, lengths, with_hx=with_hx, bidirectional=True))


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [[2], [9] * 8 + [3, 0]])
def test_the_papers_width(isa, lengths):
    assert_equals_torchs_lstm(*case(1000, lengths, inputs=1100, conv_layers=1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_awkward_layouts_and_gradients_of_stride_zero(layout):
    run, tensors = case(19, [4, 4, 4], bidirectional=True)
    grads = [torch.ones(()).expand_as(y) for y in run(*tensors)]
    awkward = differentiate(run, list(map(layout, tensors)), grads)
    assert all(map(torch.equal, awkward, differentiate(run, tensors, [g.clone() for g in grads])))


@pytest.mark.parametrize(
    ("width", "lengths"), [(200, [3]), (40, [*range(1, 6)] * 7), (150, [9] * 9)]
)
def test_the_number_of_threads_changes_no_bit(width, lengths):
    run, tensors = case(width, lengths, inputs=150, bidirectional=True, conv_layers=1)
    before, results = torch.get_num_threads(), []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results.append(differentiate(run, tensors))
    torch.set_num_threads(before)
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])


def test_nan_in_a_sentence_comes_out_and_stays_in_that_sentence():
    run, (x, *others) = case(20, [4, 4])
    x[2, 0, 1] = torch.nan
    output, h, _ = run(x, *others)
    assert output.isnan().all(2).T.tolist() == [[False, False, True, True], [False] * 4]
    assert h.isnan().any(2).tolist() == [[True, False]]


def test_backward_twice_writes_to_nothing():
    run, tensors = case(20, [4, 2])
    leaves = [x.detach().nan_to_num().requires_grad_() for x in tensors]
    outputs, before = run(*leaves), copy.deepcopy(leaves)
    grads = [torch.randn_like(y) for y in outputs]
    first, second = (torch.autograd.grad(outputs, leaves, grads, retain_graph=True) for _ in "12")
    assert all(map(torch.equal, [*first, *leaves], [*second, *before]))


@pytest.mark.parametrize("used", range(3), ids=["output", "h_n", "c_n"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_gradient_from_one_result_to_one_input(used, create_graph):
    run, tensors = case(6, [2, 0, 3], bidirectional=True, conv_layers=1)
    with use_backend("reference"):
        doubles = [x.double() for x in tensors]
        expected = differentiate(lambda *x: run(*x)[used].sum(), doubles, [torch.ones(())])[1:]
    for i in (0, 1, 2, 4, 6):
        leaves = [x.detach().requires_grad_(i == j) for j, x in enumerate(tensors)]
        total = run(*leaves)[used].sum()
        assert_close(
            torch.autograd.grad(total, leaves[i], create_graph=create_graph), expected[i : i + 1]
        )


def arguments(op):
    """Good arguments for `op`, by name."""
    shapes = {
        **dict.fromkeys(["h_0", "c_0", "grad_h_n", "grad_c_n"], (3, 5)),
        **dict.fromkeys(["grad_y"], (6, 5)),
        **dict.fromkeys(["bias_ih", "bias_hh"], (20,)),
        **{"x": (6, 4), "weight_ih": (20, 4), "weight_hh": (20, 5), "saved": (6, 25)},
    }
    known = {name: torch.randn(shape) for name, shape in shapes.items()}
    known |= {"lengths": torch.tensor([4, 2, 0]), "cell": 0, "bfloat16": False}
    return {x.name: known.get(x.name, True) for x in getattr(OPS, op).default._schema.arguments}


each_op = pytest.mark.parametrize("op", ["recurrent_layer", "recurrent_layer_backward"])


@pytest.mark.parametrize("reverse", [False, True])
def test_the_op_is_its_reference(reverse):
    x, lengths, h, c, *weights, _, _, _, _ = arguments("recurrent_layer").values()
    sizes = present(lengths).sum(1).tolist()
    expected = reference.recurrent_layer(
        reference.lstm_step, x, sizes, (h, c), *weights, reverse=reverse
    )
    actual = OPS.recurrent_layer(x, lengths, h, c, *weights, 0, reverse, False, False)
    assert_close(actual[:3], expected)


@each_op
def test_every_wrong_tensor_is_refused(op):
    good, kernel = arguments(op), getattr(OPS, op)
    for name, x in good.items():
        if isinstance(x, torch.Tensor):
            for wrong in (x[None], x.double()):
                with pytest.raises(REFUSAL, match=rf"\b{name} must .* got"):
                    kernel(**good | {name: wrong})
            with pytest.raises(REFUSAL, match=r"must .* got"):
                kernel(**good | {name: x[1:]})
            with pytest.raises(REFUSAL, match="must be on "):
                kernel(**good | {name: x.to("meta")})


@pytest.mark.parametrize("op", ["recurrent_layer", "recurrent_layer_backward", "conv_layer"])
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([4, 3, -1], "must be between 0 and 6, got -1"),
        ([2**40, 0, 0], "must be between 0 and 6, got"),
        ([2, 4, 0], "must not increase, got 2 and then 4"),
        ([4, 2, 1], "must add up to the 6 rows of x, got 7"),
    ],
)
def test_lengths_that_do_not_describe_the_rows_are_refused(op, lengths, message):
    if op == "conv_layer":
        good = {"x": torch.ones(6, 4), "weight": torch.ones(4, 4, 3), "bias": torch.ones(4)}
        good |= {"activation": 0, "keep_slope": False}
    else:
        good = arguments(op)
    with pytest.raises(REFUSAL, match=f"lengths.* {message}"):
        getattr(OPS, op)(**good | {"lengths": torch.tensor(lengths)})


@each_op
def test_opcheck(op):
    inputs = list(arguments(op).values())
    for x in [inputs[0], *inputs[2:8]] if op == "recurrent_layer" else []:
        x.requires_grad_()
    results = torch.library.opcheck(getattr(OPS, op).default, inputs)
    assert set(results.values()) == {"SUCCESS"}
