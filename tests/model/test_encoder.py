import copy
import inspect

import pytest
import torch
from ops.harness import KernelLog, assert_close, differentiate
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from cover_fast import CoveREncoder, ops, use_backend

each_kind = pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 2, "batch_first": True},
        {"num_layers": 2, "bidirectional": True, "bias": False},
        {"proj_size": 3, "bidirectional": True, "batch_first": True},
    ],
    ids=["plain", "deep", "bidirectional", "projected"],
)
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.fixture(autouse=True)
def _fused(request):
    """But for an LSTM with a projection, which has no kernel."""
    options = getattr(request.node, "callspec", None) and request.node.callspec.params.get(
        "options"
    )
    with use_backend("auto" if "proj_size" in (options or ()) else "fused"):
        yield


def flat(result):
    output, (h, c) = result
    return [output.data if isinstance(output, PackedSequence) else output, h, c]


def draw(encoder, batch, steps):
    """An input, and the two first states."""
    device, layers = encoder.weight_hh_l0.device, encoder.num_layers * (1 + encoder.bidirectional)
    shapes = [
        (batch, steps, 4) if encoder.batch_first else (steps, batch, 4),
        (layers, batch, encoder.proj_size or encoder.hidden_size),
        (layers, batch, encoder.hidden_size),
    ]
    return [torch.randn(shape, device=device) for shape in shapes]


def by_sentence(encoder, x):
    return x if encoder.batch_first else x.transpose(0, 1)


@each_kind
@pytest.mark.parametrize("kind", ["padded", "unbatched", "packed", "packed-sorted"])
def test_without_convolutions_it_is_an_lstm(device, options, kind):
    encoder = CoveREncoder(4, 6, **options, conv_layers=0, device=device)
    lstm = nn.LSTM(4, 6, **options, device=device)
    lstm.load_state_dict(encoder.state_dict())

    def run(module, x, h, c):
        if kind == "unbatched":
            x, h, c = by_sentence(module, x)[0], h[:, 0].contiguous(), c[:, 0].contiguous()
        elif kind != "padded":
            ordered = kind == "packed-sorted"
            x = pack_padded_sequence(
                x, [5, 2, 1] if ordered else [2, 5, 1], module.batch_first, ordered
            )
        result = module(x, (h, c))
        assert type(result[0]) is type(x)
        return flat(result) + flat(module(x))

    def results(module):
        outputs = run(module, *inputs)
        loss = sum(y.sin().sum() for y in outputs)
        return [*outputs, *torch.autograd.grad(loss, [*inputs, *module.parameters()])]

    inputs = [x.requires_grad_() for x in draw(encoder, 3, 5)]
    assert_close(results(encoder), results(lstm))


@each_kind
def test_it_is_a_conv_stack_over_an_lstm(device, options):
    encoder = CoveREncoder(4, 6, **options, kernel_size=5, activation="tanh", device=device)
    x, *hx = draw(encoder, 3, 5)
    output, h, c = flat(nn.LSTM.forward(encoder, x, hx))
    weights, biases = zip(*((conv.weight, conv.bias) for conv in encoder.convs), strict=True)
    expected = ops.conv_stack(
        by_sentence(encoder, output), weights, biases, activation="tanh", backend="reference"
    )
    with KernelLog() as log:
        assert_close(flat(encoder(x, hx)), [by_sentence(encoder, expected), h, c])
    assert any(name.endswith(".conv_layer") for name in log.seen)


@each_kind
def test_a_sentence_is_the_same_alone_padded_and_packed(device, options):
    encoder, lengths = CoveREncoder(4, 6, **options, device=device), [2, 5, 1]
    x, h_0, c_0 = draw(encoder, 3, 7)
    for sentence, length in zip(by_sentence(encoder, x), lengths, strict=True):
        sentence[length:] = torch.nan
    padded = flat(encoder(x, (h_0, c_0), lengths=torch.tensor(lengths, device=device).int()))
    packed, state = encoder(
        pack_padded_sequence(x, lengths, encoder.batch_first, False), (h_0, c_0)
    )
    unpacked, _ = pad_packed_sequence(packed, encoder.batch_first, total_length=7)
    assert_close([unpacked, *state], padded)

    output, h, c = padded
    assert output.is_contiguous()
    for i, length in enumerate(lengths):
        sentence, hx = by_sentence(encoder, x)[i], (h_0[:, i], c_0[:, i])
        row = by_sentence(encoder, output)[i]
        assert_close([row[:length], h[:, i], c[:, i]], flat(encoder(sentence[:length], hx)))
        assert_close([row, h[:, i], c[:, i]], flat(encoder(sentence, hx, lengths=[length])))
        assert not row[length:].any()


@each_kind
def test_gradients_with_nan_in_the_padding(device, options):
    encoder, lengths = CoveREncoder(4, 6, **options, activation="tanh", device=device), [2, 0, 5]
    inputs = draw(encoder, 3, 6)
    for sentence, length in zip(by_sentence(encoder, inputs[0]), lengths, strict=True):
        sentence[length:] = torch.nan

    def results(module, inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        outputs = flat(module(inputs[0], inputs[1:], lengths=lengths))
        loss = sum(y.sin().sum() for y in outputs)
        return [*outputs, *torch.autograd.grad(loss, [*inputs, *module.parameters()])]

    with use_backend("reference"):
        expected = results(copy.deepcopy(encoder).double(), [x.double() for x in inputs])
    assert_close(results(encoder, inputs), expected)


def test_gradient_of_a_gradient_on_the_cpu():
    encoder = CoveREncoder(4, 6, 2, activation="tanh")

    def gradient(x):
        output, _ = encoder(x, lengths=[2, 5, 1])
        return torch.autograd.grad(output.square().sum(), x, create_graph=True)

    inputs = draw(encoder, 3, 5)[:1]
    actual = differentiate(gradient, inputs)
    encoder.double()
    with use_backend("reference"):
        assert_close(actual, differentiate(gradient, [inputs[0].double()]))


def test_torch_func_grad_on_the_cpu():
    """Without lengths: `torch.func` does not reach torch's packed sequences."""
    encoder = CoveREncoder(4, 6, activation="tanh")
    x = draw(encoder, 3, 5)[0].requires_grad_()

    def loss(x):
        return encoder(x)[0].square().sum()

    assert_close([torch.func.grad(loss)(x)], torch.autograd.grad(loss(x), x))


@each_kind
@pytest.mark.parametrize(("steps", "lengths"), [(4, [3, 0]), (4, [0, 0]), (0, [0, 0])])
def test_an_empty_sentence_gives_zeros_and_its_first_state(device, options, steps, lengths):
    encoder = CoveREncoder(4, 6, **options, device=device)
    x, *hx = draw(encoder, 2, steps)
    output, (h, c) = encoder(x, hx, lengths=lengths)
    assert output.shape == (*x.shape[:2], encoder.output_size)
    assert not by_sentence(encoder, output)[1].any()
    assert torch.equal(h[:, 1], hx[0][:, 1])
    assert torch.equal(c[:, 1], hx[1][:, 1])


@pytest.mark.parametrize("lengths", [None, []])
def test_an_empty_batch(device, lengths):
    encoder = CoveREncoder(4, 6, 2, device=device)
    results = flat(encoder(torch.ones(5, 0, 4, device=device), lengths=lengths))
    assert [x.shape for x in results] == [(5, 0, 6), (2, 0, 6), (2, 0, 6)]


def test_dropout_acts_between_layers_and_only_in_training(device):
    encoder = CoveREncoder(4, 6, 2, dropout=0.5, device=device)
    x = draw(encoder, 3, 5)[0]
    _, (noisy, _) = encoder(x, lengths=[2, 5, 1])
    _, (clean, _) = encoder.eval()(x, lengths=[2, 5, 1])
    assert_close(noisy[0], clean[0])
    assert not torch.allclose(noisy[1], clean[1])
    assert torch.equal(encoder(x, lengths=[2, 5, 1])[1][0], clean)


@each_kind
def test_the_state_dict_is_an_lstms_and_the_convolutions(options):
    torch.manual_seed(1)
    encoder = CoveREncoder(4, 6, **options, conv_layers=2)
    torch.manual_seed(1)
    expected = nn.LSTM(4, 6, **options).state_dict()
    for i in range(2):
        conv = nn.Conv1d(encoder.output_size, encoder.output_size, 3)
        expected |= conv.state_dict(prefix=f"convs.{i}.")
    actual = encoder.state_dict()
    del actual["convs._extra_state"]
    assert list(actual) == list(expected)
    assert all(map(torch.equal, actual.values(), expected.values()))


def test_reset_parameters_starts_convolutions_as_conv1d_does():
    encoder = CoveREncoder(4, 100)
    nn.init.ones_(encoder.convs[0].weight)
    encoder.reset_parameters()
    assert encoder.convs[0].weight.abs().max().item() == pytest.approx(300**-0.5, rel=0.01)


def test_it_has_the_defaults_and_attributes_of_an_lstm():
    encoder, lstm = CoveREncoder(4, 6), nn.LSTM(4, 6)
    assert isinstance(encoder, nn.LSTM)
    for name in list(inspect.signature(CoveREncoder).parameters)[:8]:
        assert getattr(encoder, name) == getattr(lstm, name)
    assert [len(weights) for weights in encoder.all_weights] == [4]


@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [
        ((5, 2, 4), [6, 1], "lengths must be between 0 and 5, got 6"),
        ((5, 2, 4), [-1, 1], "lengths must be between 0 and 5, got -1"),
        ((5, 2, 4), [1, 1, 1], r"lengths must have shape \[2\], got \[3\]"),
        ((5, 2, 3), [1, 1], r"input must have shape \[T, B, 4\], got \[5, 2, 3\]"),
        ((5, 3), [1], r"input must have shape \[T, 4\], got \[5, 3\]"),
    ],
)
def test_mistakes_are_named(shape, lengths, message):
    with pytest.raises(ValueError, match=message):
        CoveREncoder(4, 6)(torch.ones(shape), lengths=lengths)


def test_a_first_state_of_the_wrong_shape_is_refused():
    state = torch.zeros(1, 3, 6)
    with pytest.raises(RuntimeError, match=r"Expected hidden\[0\] size \(1, 2, 6\), got"):
        CoveREncoder(4, 6)(torch.ones(5, 2, 4), (state, state), lengths=[5, 1])


def test_a_packed_sequence_takes_no_lengths():
    with pytest.raises(ValueError, match="lengths must be None for a PackedSequence"):
        CoveREncoder(4, 6)(pack_padded_sequence(torch.ones(5, 2, 4), [5, 1]), lengths=[5, 1])


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("lengths", [None, [5, 1]])
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (torch.float64, "hx must be torch.float32 like the weights, got torch.float64"),
        (torch.int64, "hx must be torch.float32 like the weights, got torch.int64"),
        ("meta", "hx must be on cpu like the weights, got meta"),
    ],
)
def test_a_first_state_of_the_wrong_kind_is_named(backend, lengths, wrong, message):
    good = torch.zeros(1, 2, 6)
    for hx in [(good.to(wrong), good), (good, good.to(wrong))]:
        with use_backend(backend), pytest.raises(ValueError, match=message):
            CoveREncoder(4, 6)(torch.ones(5, 2, 4), hx, lengths=lengths)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", ["padded", "lengths", "unbatched", "packed"])
def test_every_kind_of_input_is_one_kernel_a_layer_and_stays_packed(batch_first, kind):
    encoder, x = CoveREncoder(4, 6, 2, batch_first=batch_first), torch.randn(5, 5, 4)
    lengths = [2, 5, 1, 1, 3]
    inputs = {"unbatched": x[0], "packed": pack_padded_sequence(x, lengths, enforce_sorted=False)}
    with torch.profiler.profile(record_shapes=True) as profile:
        encoder(inputs.get(kind, x), lengths=lengths if kind == "lengths" else None)
    rows = {"padded": 25, "unbatched": 5}.get(kind, sum(lengths))
    calls = [
        (event.name.partition("::")[2], event.input_shapes[0])
        for event in profile.events()
        if event.name.startswith("cover_fast_cpu::")
    ]
    lstm = [("recurrent_layer", [rows, 4]), ("recurrent_layer", [rows, 6])]
    assert calls == lstm + [("conv_layer", [rows, 6])] * 3


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        nn.utils.weight_norm,
        lambda module, name: prune.l1_unstructured(module, name, 0.5),
    ],
    ids=["parametrization", "weight_norm", "pruning"],
)
@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_weights_that_are_computed_before_each_call(wrap):
    encoder, x = CoveREncoder(4, 6, activation="tanh"), torch.randn(5, 2, 4)
    wrap(encoder, "weight_hh_l0")
    wrap(encoder.convs[1], "weight")

    def results(backend):
        with use_backend(backend):
            output, _ = encoder(x, lengths=[3, 5])
        return output, *torch.autograd.grad(output.sin().sum(), list(encoder.parameters()))

    results("fused")
    for weight in encoder.parameters():
        weight.data.mul_(1.5)
    assert_close(results("fused"), results("reference"))


@pytest.mark.parametrize("lengths", [None, [5, 1]])
def test_an_input_of_the_wrong_dtype_is_named(lengths):
    with pytest.raises(ValueError, match=r"input must be torch\.float32 like the weights, got"):
        CoveREncoder(4, 6)(torch.ones(5, 2, 4).double(), lengths=lengths)


@pytest.mark.parametrize("huge", [3e38, -3e38])
def test_one_huge_input_leaves_the_gradients_right(huge):
    layer, x = CoveREncoder(4, 6, conv_layers=0), torch.randn(5, 2, 4)
    x[2, 0, 1] = huge
    with use_backend("fused"):
        actual = torch.autograd.grad(layer(x)[0].sum(), list(layer.parameters()))
    with use_backend("reference"):
        expected = torch.autograd.grad(
            layer.double()(x.double())[0].sum(), list(layer.parameters())
        )
    assert_close(actual, expected)


@pytest.mark.parametrize(
    ("odd", "cause"), [({"proj_size": 3}, "proj_size"), ({"dtype": torch.float64}, "float64")]
)
def test_the_fused_back_end_refuses_an_lstm_that_has_no_kernel(odd, cause):
    layer = CoveREncoder(4, 6, conv_layers=0, **odd)
    with pytest.raises(RuntimeError, match=f"the fused back end cannot run .*{cause}"):
        layer(torch.ones(5, 2, 4, dtype=odd.get("dtype")))
