"""A causal layer gives in chunks what it gives on the whole sequence."""

import pytest
import torch
from ops.harness import assert_close
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from cover_fast import ConvStack, CoveREncoder, freeze, use_backend

FORMS = {
    "trainable": lambda layer: layer,
    "frozen": freeze,
    "int8": lambda layer: freeze(layer, precision="int8"),
}
each_form = pytest.mark.parametrize("form", FORMS)
each_width = pytest.mark.parametrize("taps", [1, 3, 5])
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:LSTM with projections"
)


def encoder(**options):
    return CoveREncoder(4, 6, 2, causal=True, activation="tanh", **options)


def in_chunks(step, x, dim=0):
    state, outputs = None, []
    for chunk in x.split([1, 1, 4, 2, 1], dim):
        y, state = step(chunk, state)
        outputs.append(y)
    return torch.cat(outputs, dim), state


@each_form
@each_width
@pytest.mark.parametrize(("shape", "dim"), [((9, 3, 4), 0), ((3, 9, 4), 1), ((9, 4), 0)])
def test_an_encoder(form, taps, shape, dim):
    layer, x = FORMS[form](encoder(kernel_size=taps, batch_first=dim == 1)), torch.randn(shape)
    y, (h, c) = in_chunks(layer, x, dim)
    whole, state = layer(x)
    assert_close([y, h, c], [whole, *state])
    assert (len(h), len(c)) == (2, 2 + 3 * (taps - 1))


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("options", [{}, {"proj_size": 3}, {"conv_layers": 0}], ids=str)
def test_it_is_the_plain_causal_stack_and_gradients_cross_chunks(backend, options):
    layer, x = encoder(**options), torch.randn(9, 3, 4, requires_grad=True)
    inputs = nn.LSTM.forward(layer, x)[0].transpose(0, 1)
    expected = layer.convs(inputs, None, "tanh", True).transpose(0, 1)
    with use_backend(backend):
        actual, _ = in_chunks(layer, x)
    leaves = [x, *layer.parameters()]
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(y[-1].sum(), leaves) for y in (actual, expected)))


@each_form
@pytest.mark.parametrize("packs", [False, True])
def test_each_sequence_goes_on_from_its_own_end(form, packs):
    layer, x = FORMS[form](encoder()), torch.randn(9, 3, 4)
    whole, state, done = layer(x)[0], None, [0, 0, 0]
    for lengths in [1, 4, 2], [3, int(packs), 4], [4, 2, 1]:
        chunk = torch.full((4, 3, 4), torch.nan)
        for b, n in enumerate(lengths):
            chunk[:n, b] = x[done[b] : done[b] + n, b]
        if packs:
            y, state = layer(pack_padded_sequence(chunk, lengths, enforce_sorted=False), state)
            y, _ = pad_packed_sequence(y)
        else:
            y, state = layer(chunk, state, lengths=lengths)
        for b, n in enumerate(lengths):
            assert_close(y[:n, b], whole[done[b] : done[b] + n, b])
            assert not y[n:, b].any()
            done[b] += n


@each_form
def test_the_state_can_be_reordered_masked_and_given_in_an_lstms_shape(form):
    layer, x, order = FORMS[form](encoder()), torch.randn(9, 3, 4), [2, 0, 2]
    whole, (_, state) = layer(x)[0], layer(x[:5])
    assert_close(layer(x[5:, order], [s.detach()[:, order] for s in state])[0], whole[5:, order])
    fresh = layer(x[5:])[0]
    assert_close(layer(x[5:], tuple(0 * s for s in state))[0], fresh)
    assert_close(layer(x[5:], (torch.zeros(2, 3, 6),) * 2)[0], fresh)
    with pytest.raises((RuntimeError, ValueError), match=r"hidden\[1\] size|c_0 must have shape"):
        layer(x, (state[0], state[1][:-1]))


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = encoder()

    def forward(self, x, h, c):
        y, (h, c) = self.layer(x, (h, c))
        return y, h, c


def in_onnx_runtime(model, inputs, folder, dynamo):
    runtime = pytest.importorskip("onnxruntime")
    torch.onnx.export(model, inputs, folder / "step.onnx", input_names=[*"xhc"], dynamo=dynamo)
    session = runtime.InferenceSession(folder / "step.onnx")

    def run(*inputs):
        feed = {name: x.numpy() for name, x in zip("xhc", inputs, strict=True)}
        return map(torch.from_numpy, session.run(None, feed))

    return run


@pytest.mark.parametrize(
    "export",
    [
        lambda model, *_: torch.jit.script(model),
        lambda model, inputs, _: torch.jit.trace(model, inputs),
        lambda model, inputs, _: torch.export.export(model, inputs).module(),
        pytest.param(lambda *x: in_onnx_runtime(*x, dynamo=False), marks=pytest.mark.slow),
        pytest.param(lambda *x: in_onnx_runtime(*x, dynamo=True), marks=pytest.mark.slow),
    ],
    ids=["script", "trace", "export", "onnx-torchscript", "onnx"],
)
def test_an_export(export, tmp_path):
    model, x, state = (
        Step().eval(),
        torch.randn(9, 3, 4),
        (torch.zeros(2, 3, 6), torch.zeros(8, 3, 6)),
    )
    step = export(model, (x[:1], *state), tmp_path)
    for frame, expected in zip(x.split(1), model.layer(x)[0], strict=True):
        y, *state = step(frame, *state)
        assert_close(y[0], expected)


@pytest.mark.parametrize("height", [2, 8])
def test_a_trace_takes_either_state(height):
    model, x, h = Step().eval(), torch.randn(9, 3, 4), torch.zeros(2, 3, 6)
    step, state = torch.jit.trace(model, (x[:1], h, torch.zeros(height, 3, 6))), (h, h)
    for frame, expected in zip(x.split(1), model.layer(x)[0], strict=True):
        y, *state = step(frame, *state)
        assert_close(y[0], expected)


def test_convolutions_of_several_widths():
    layer, x = encoder(), torch.randn(9, 3, 4)
    layer.convs[1] = nn.Conv1d(6, 6, 7)
    assert_close(in_chunks(layer, x)[0], layer(x)[0])


@each_form
@each_width
def test_convolutions_alone(form, taps):
    stack, x = FORMS[form](ConvStack(4, 2, kernel_size=taps, causal=True)), torch.randn(3, 9, 4)
    assert_close(in_chunks(stack.stream, x, 1)[0], stack(x))
    _, past = stack.stream(x, lengths=[0, 4, 9])
    assert_close(stack.stream(x[:, 4:], past)[0][1], stack(x)[1, 4:])
    with pytest.raises(ValueError, match="past must have shape"):
        stack.stream(x[:2], past)


@each_form
def test_convolutions_that_look_ahead_do_not_stream(form):
    with pytest.raises(ValueError, match="stream needs causal=True"):
        FORMS[form](ConvStack(4)).stream(torch.ones(1, 2, 4))
