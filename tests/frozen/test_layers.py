"""A frozen layer gives what the layer gave, on every kind of call."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ops.harness import LAYOUTS, KernelLog, Target, assert_close
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves, tree_map_only

from cover_fast import ConvStack, CoveREncoder, _cpu, freeze, use_backend

TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "int8": 4e-2}
each_precision = pytest.mark.parametrize("precision", TOLERANCES)


@pytest.fixture(params=_cpu.supported_isas())
def each_isa(request):
    with Target("cpu", isa=request.param).active():
        yield


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def floats(result):
    return [x for x in tree_leaves(result) if x is not None and x.is_floating_point()]


def widened(x):
    return x.double() if x.is_floating_point() else x


def assert_same(layer, precision, *arguments):
    """Against the reference in float64, and as one native call."""
    frozen = freeze(layer, precision=precision)
    with KernelLog() as log:
        actual = frozen(*arguments)
    assert log.seen == {"cpu.run_stack"}
    with use_backend("reference"):
        expected = copy.deepcopy(layer).double()(*tree_map_only(torch.Tensor, widened, arguments))
    assert_close(floats(actual), floats(expected), TOLERANCES[precision])
    return actual


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.usefixtures("each_isa")
@each_precision
@given(
    sizes=st.tuples(st.sampled_from([1, 7, 33]), st.sampled_from([7, 16, 33, 70])),
    layers=st.integers(1, 3),
    flags=st.tuples(*[st.booleans()] * 4),
    convs=st.tuples(st.integers(0, 2), st.sampled_from([1, 3, 3, 5])),
    activation=st.sampled_from(["relu", "tanh", "sigmoid"]),
    lengths=st.lists(st.integers(0, 11), min_size=1, max_size=14),
)
def test_any_encoder_on_a_padded_batch(precision, sizes, layers, flags, convs, activation, lengths):
    bias, batch_first, bidirectional, with_hx = flags
    options = {"conv_layers": convs[0], "kernel_size": convs[1], "activation": activation}
    causal = not bidirectional and layers == 2
    layer = CoveREncoder(
        *sizes, layers, bias, batch_first, 0, bidirectional, causal=causal, **options
    )
    x = torch.randn(len(lengths), 11, sizes[0])
    x[torch.arange(11) >= torch.tensor(lengths)[:, None]] = torch.nan
    hx = tuple(torch.randn(2, layers * (1 + bidirectional), len(lengths), sizes[1]))
    x = x if batch_first else x.transpose(0, 1)
    assert_same(layer, precision, x, hx if with_hx else None, lengths)


@each_precision
@pytest.mark.parametrize(("width", "batch", "steps"), [(257, 3, 70), (600, 1, 5), (20, 130, 9)])
def test_sizes_past_every_block_and_chunk(precision, width, batch, steps):
    assert_same(CoveREncoder(530, width, conv_layers=1), precision, torch.randn(steps, batch, 530))


@each_precision
@pytest.mark.parametrize("kind", [nn.LSTM, CoveREncoder])
@pytest.mark.parametrize("form", ["unbatched", "packed", "sorted"])
@pytest.mark.parametrize("with_hx", [False, True])
def test_unbatched_and_packed_input(precision, kind, form, with_hx):
    x, hx = torch.randn(6, 4, 5), torch.randn(2, 4, 4, 9)
    if form == "unbatched":
        x, hx = x[:, 0], hx[:, :, 0]
    else:
        lengths = [6, 4, 4, 1] if form == "sorted" else [1, 4, 6, 2]
        x = pack_padded_sequence(x, lengths, enforce_sorted=form == "sorted")
    layer = kind(5, 9, 2, bidirectional=True)
    output, _ = assert_same(layer, precision, x, tuple(hx) if with_hx else None)
    if form != "unbatched":
        assert pad_packed_sequence(output)[1].tolist() == lengths


@each_precision
@pytest.mark.parametrize("options", [{}, {"kernel_size": 5}, {"causal": True}], ids=str)
def test_convolutions_alone(precision, options):
    assert_same(ConvStack(33, **options), precision, torch.randn(3, 9, 33), [9, 0, 4])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_awkward_tensors_are_read_and_never_written(layout):
    x, h, c = map(layout, (torch.randn(5, 3, 4), *torch.randn(2, 1, 3, 6)))
    before = [t.clone() for t in (x, h, c)]
    assert_same(nn.LSTM(4, 6), "float32", x, (h, c))
    assert all(map(torch.equal, before, (x, h, c)))


@pytest.mark.parametrize("shape", [(0, 3, 4), (5, 0, 4)])
def test_nothing_in_gives_nothing_out(shape):
    y, (h, _) = freeze(CoveREncoder(4, 6))(torch.randn(shape))
    assert y.shape == (*shape[:2], 6)
    assert torch.equal(h, torch.zeros(1, shape[1], 6))


@each_precision
def test_a_nan_comes_out_in_its_own_sentence(precision):
    x = torch.randn(5, 2, 4)
    x[2, 1, 0] = torch.nan
    y, _ = freeze(nn.LSTM(4, 6, 2), precision=precision)(x)
    assert y.isnan().any(2).T.tolist() == [[False] * 5, [False, False, True, True, True]]


@each_precision
@pytest.mark.parametrize(
    ("width", "both_ways", "batch"),
    [(40, False, 21), (40, True, 21), (300, False, 21), (300, False, 50)],
)
def test_the_same_bits_in_any_batch_and_on_any_threads(threads, precision, width, both_ways, batch):
    layer = CoveREncoder(9, width, 2, batch_first=True, bidirectional=both_ways)
    frozen, x = freeze(layer, precision=precision), torch.randn(batch, 30, 9)
    lengths = [13, *torch.randint(20, 31, (batch - 1,)).tolist()]
    threads(1)
    alone, (_, c) = frozen(x[0, :13])
    for count in 1, 2, 3:
        threads(count)
        y, (_, all_c) = frozen(x, lengths=lengths)
        assert torch.equal(y[0, :13], alone)
        assert torch.equal(all_c[:, 0], c)
        assert torch.equal(frozen(x[0, :13])[0], alone)


@each_precision
def test_a_sequence_in_chunks_gives_the_same_bits(precision):
    frozen, x = freeze(nn.LSTM(5, 20, 3), precision=precision), torch.randn(130, 2, 5)
    state, parts = None, []
    for chunk in x.split([1, 2, 100, 27]):
        y, state = frozen(chunk, state)
        parts.append(y)
    assert torch.equal(torch.cat(parts), frozen(x)[0])


@each_precision
@pytest.mark.parametrize("taps", [1, 3, 5])
def test_a_causal_layer_never_looks_ahead(precision, taps):
    frozen = freeze(CoveREncoder(4, 6, kernel_size=taps, causal=True), precision=precision)
    x = torch.randn(9, 2, 4)
    for step in range(9):
        changed = x.index_fill(0, torch.tensor(step), torch.nan)
        assert torch.equal(frozen(changed)[0][:step], frozen(x)[0][:step])


@pytest.mark.parametrize("case", ["wide features", "fitted weights", "silence"])
def test_int8_keeps_its_accuracy_on_inputs_of_any_range(case):
    layer, x = nn.LSTM(40, 64, 2), torch.randn(60, 4, 40)
    ordinary = error(freeze(layer, precision="int8")(x)[0], layer(x)[0].detach())
    scales = torch.logspace(-5, 3, 40)
    if case == "silence":
        x[10:20] = 0
    else:
        x = x * scales
    if case == "fitted weights":  # as training leaves them: small where the input is large
        layer.weight_ih_l0.data /= scales
    assert error(freeze(layer, precision="int8")(x)[0], layer(x)[0].detach()) < 3 * ordinary


@pytest.mark.parametrize("size", [5, 50])
def test_int8_adds_no_error_of_its_own_to_a_large_first_state(size):
    """Such a state magnifies the rounding of the weights, so the reference shares that."""
    layer, x = nn.LSTM(40, 64, 2), torch.randn(60, 4, 40)
    frozen, hx = freeze(layer, precision="int8"), tuple(size * torch.randn(2, 2, 4, 64))
    with torch.no_grad():
        ordinary = error(frozen(x)[0], layer(x)[0])
        assert error(frozen(x, hx)[0], layer(x, hx)[0]) < 2e-2
        layer.load_state_dict({name: getattr(frozen, name) for name in layer.state_dict()})
        assert error(frozen(x, hx)[0], layer(x, hx)[0]) < 1.5 * ordinary


@each_precision
def test_the_error_does_not_grow_with_the_length(precision):
    layer, x = nn.LSTM(3, 16), torch.randn(100_000, 3)
    with torch.no_grad():
        actual, expected = freeze(layer, precision=precision)(x)[0], layer(x)[0]
    assert error(actual[-1000:], expected[-1000:]) < 2 * error(actual[:1000], expected[:1000])


def test_threads_may_share_a_layer():
    frozen, inputs = freeze(CoveREncoder(8, 40, 2), precision="int8"), torch.randn(16, 20, 3, 8)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: frozen(x)[0], inputs))
    assert all(torch.equal(y, frozen(x)[0]) for x, y in zip(inputs, together, strict=True))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_dtype_is_the_originals(dtype):
    layer, x = nn.LSTM(4, 6).to(dtype), torch.randn(5, 2, 4).to(dtype)
    y, (h, _) = freeze(layer)(x)
    assert y.dtype == h.dtype == dtype
    assert_close(y, layer.double()(x.double())[0], 1e-2)


def test_autocast_may_narrow_the_input():
    frozen, x = freeze(nn.LSTM(4, 6)), torch.randn(5, 2, 4).bfloat16()
    with torch.autocast("cpu"):
        assert torch.equal(frozen(x)[0], frozen(x.float())[0])


def test_the_attributes_are_the_originals():
    layer = CoveREncoder(4, 6, 2, True, True, 0.5, True, conv_layers=2, activation="tanh")
    frozen = freeze(layer)
    frozen.flatten_parameters()
    for name in [*nn.LSTM.__constants__, "activation", "causal", "output_size"]:
        assert getattr(frozen, name) == getattr(layer, name)
    assert all(map(torch.equal, tree_leaves(frozen.all_weights), tree_leaves(layer.all_weights)))
    assert torch.equal(frozen.convs[1].weight, layer.convs[1].weight)
    assert "4, 6, num_layers=2" in repr(frozen)
    assert not hasattr(frozen, "weight_ih_l2")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.encoder = nn.Linear(3, 4), CoveREncoder(4, 6, batch_first=True)
        self.convs = ConvStack(6, 1)

    def forward(self, x, lengths):
        y, (_, c) = self.encoder(self.first(x), lengths=lengths)
        return self.convs(y, lengths) + c[0][:, None]


@pytest.fixture
def _compiles_rnns():
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


@pytest.mark.usefixtures("_compiles_rnns")
@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("grad", [False, True])
def test_a_frozen_model_compiles_into_one_graph(compiler, grad):
    torch.compiler.reset()
    frozen = freeze(Tagger(), precision="int8")
    compiled = torch.compile(frozen, backend=compiler, fullgraph=True, dynamic=True)
    for steps, lengths in (5, [5, 2]), (9, [1, 9, 4]):
        inputs = torch.randn(len(lengths), steps, 3), torch.tensor(lengths)
        with torch.set_grad_enabled(grad):
            y = compiled(*inputs)
        assert_close(y, frozen(*inputs), 1e-2)
    if grad:
        with pytest.raises(RuntimeError, match="no backward pass"):
            y.sum().backward()


@pytest.mark.usefixtures("_compiles_rnns")
@pytest.mark.parametrize("in_order", [False, True])
def test_packed_input_compiles(in_order):
    torch.compiler.reset()
    frozen = freeze(nn.LSTM(4, 6))
    x = pack_padded_sequence(torch.randn(5, 2, 4), [5, 3], enforce_sorted=in_order)
    compiled = torch.compile(frozen, backend="aot_eager", fullgraph=True)
    assert all(map(torch.equal, floats(compiled(x)), floats(frozen(x))))


def test_a_backward_pass_is_refused_but_what_follows_can_be_trained():
    frozen, head = freeze(nn.LSTM(4, 6)), nn.Linear(6, 1)
    head(frozen(torch.randn(5, 4))[0]).sum().backward()
    assert head.weight.grad.any()
    y, _ = frozen(torch.randn(5, 4, requires_grad=True))
    with pytest.raises(RuntimeError, match="train the original model"):
        y.sum().backward()


X, ROWS, H = torch.ones(5, 2, 4), torch.ones(3, 4), torch.ones(1, 2, 6)
BAD_CALLS = [
    ((torch.ones(5, 2, 3),), r"input must have shape \[5, 2, 4\], got \[5, 2, 3\]"),
    ((torch.ones(4),), "input must have 3 dimensions"),
    ((X.double(),), "input must be torch.float32"),
    ((X.to("meta"),), "runs on the CPU, but input is on meta"),
    ((X, (H, H[:, :1])), r"c_0 must have shape \[1, 2, 6\]"),
    ((X, None, [5, 6]), "lengths must be between 0 and 5, got 6"),
    ((X, None, [-1, 2]), "lengths must be between 0 and 5, got -1"),
    ((X, None, [5]), r"lengths must have shape \[2\]"),
    ((X, None, [1.5, 2]), "lengths must have an integer dtype"),
    ((PackedSequence(ROWS, torch.tensor([2, 1])), None, [2, 1]), "lengths must be None"),
    ((PackedSequence(ROWS, torch.tensor([2, 2])),), "must add up to the 3 rows"),
    ((PackedSequence(ROWS, torch.tensor([1, 2])),), "must not increase"),
    ((PackedSequence(ROWS, torch.tensor([2, 1]), None, torch.tensor([1, 1])),), "permutation"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_CALLS)
def test_bad_calls(arguments, message):
    with pytest.raises(ValueError, match=message):
        freeze(nn.LSTM(4, 6))(*arguments)


@pytest.mark.parametrize("field", range(12))
def test_the_op_refuses_a_layout_that_is_not_that_of_its_weights(field):
    frozen = freeze(nn.LSTM(4, 6))
    run, layout = torch.ops.cover_fast_cpu.run_stack, list(frozen._layout)
    with pytest.raises(ValueError, match="packed must have shape"):
        run(X, None, None, frozen._packed[4:], layout, None, None, None, False)
    layout[field] = -1
    with pytest.raises(ValueError, match="must be between"):
        run(X, None, None, frozen._packed, layout, None, None, None, False)
