"""What works for `nn.LSTM` works for ours: scripting, tracing and export, with lengths too."""

import io

import pytest
import torch
from ops.harness import assert_close
from torch import nn
from torch.export import Dim
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

from cover_fast import GRU, LSTM, CoveREncoder

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

LAYERS = {
    "lstm": lambda: LSTM(4, 3, 2, batch_first=True, bidirectional=True),
    "gru": lambda: GRU(4, 3, 2, batch_first=True, bidirectional=True),
    "encoder": lambda: CoveREncoder(4, 3, 2, batch_first=True, bidirectional=True),
    "causal": lambda: CoveREncoder(4, 3, bias=False, batch_first=True, causal=True),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


class Caller(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.layer = LAYERS[name]()
        self.eval()


class Padded(Caller):
    def forward(self, x, lengths):
        return self.layer(x)


class WithLengths(Caller):
    def forward(self, x, lengths):
        return self.layer(x, lengths=lengths)


class WithState(Caller):
    def forward(self, x, lengths):
        _, state = self.layer(x)
        return self.layer(x, state, lengths=lengths)


class Unbatched(Caller):
    def forward(self, x, lengths):
        _, state = self.layer(x[0])
        return self.layer(x[1], state)


class Packed(Caller):
    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, state = self.layer(packed)
        return pad_packed_sequence(output, batch_first=True)[0], state


def draw(*lengths, steps=7):
    return torch.randn(len(lengths), steps, 4), torch.tensor(lengths)


def assert_same(made, model, inputs):
    assert_close(tree_leaves(made(*inputs)), tree_leaves(model(*inputs)))


@each_layer
@pytest.mark.parametrize("caller", [Padded, WithState, Unbatched, Packed])
def test_a_script_gives_the_same_and_holds_none_of_our_ops(name, caller):
    model = caller(name)
    torch.jit.save(scripted := torch.jit.script(model), file := io.BytesIO())
    assert "cover_fast_cpu" not in str(scripted.inlined_graph)
    file.seek(0)
    assert_same(torch.jit.load(file), model, draw(3, 7, 1))
    assert_same(torch.jit.freeze(scripted), model, draw(3, 7, 1))


@each_layer
@pytest.mark.parametrize("caller", [Padded, WithState])
def test_a_trace_takes_hooks_that_no_script_could(name, caller):
    model = caller(name)
    prune.l1_unstructured(model.layer, "weight_hh_l0", 0.5)
    model.layer.register_forward_hook(lambda _module, _inputs, y: (2 * y[0], y[1]))
    assert_same(torch.jit.trace(model, draw(3, 7, 1)), model, draw(0, 9, 2, 5, steps=9))


@each_layer
@pytest.mark.parametrize("caller", [Padded, WithState])
def test_fx_keeps_the_layer_as_one_node(name, caller):
    model = caller(name)
    prune.l1_unstructured(model.layer, "weight_hh_l0", 0.5)
    model.layer.register_forward_hook(lambda _module, _inputs, y: (2 * y[0], y[1]))
    traced = torch.fx.symbolic_trace(model)
    assert {node.target for node in traced.graph.nodes if node.op == "call_module"} == {"layer"}
    assert_same(traced, model, draw(3, 7, 0))


@each_layer
@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_other_lengths_and_batches(name, strict):
    model, sizes = WithState(name), [{0: Dim.DYNAMIC}] * 2
    program = torch.export.export(
        model, draw(3, 2, 3, steps=3), dynamic_shapes=sizes, strict=strict
    )
    assert not any("cover_fast" in str(node.target) for node in program.graph.nodes)
    assert_same(program.module(), model, draw(0, 2, 3, 1, steps=3))


def test_a_projection_exports_and_nan_in_the_padding_stays_out():
    layer, (x, lengths) = LSTM(4, 5, 2, batch_first=True, proj_size=2), draw(3, 1, steps=3)
    program = torch.export.export(layer, (x,), {"lengths": lengths})
    x[0, 1:] = torch.nan
    lengths = torch.tensor([1, 2])
    assert_close(
        tree_leaves(program.module()(x, lengths=lengths)), tree_leaves(layer(x, None, lengths))
    )


def in_onnx_runtime(model, inputs, folder, *, dynamo):
    runtime = pytest.importorskip("onnxruntime")
    free = {"dynamic_axes": {"x": {0: "batch", 1: "steps"}, "lengths": {0: "batch"}}}
    if dynamo:
        free = {"dynamic_shapes": [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]}
    names, path = ["x", "lengths"][: len(inputs)], str(folder / "model.onnx")
    torch.onnx.export(model, inputs, path, input_names=names, dynamo=dynamo, **free)
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run(*inputs):
        results = session.run(
            None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        )
        return list(map(torch.from_numpy, results))

    return run


@pytest.mark.slow
@pytest.mark.usefixtures("first_export")
@each_layer
@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "torchscript"])
def test_onnx_takes_other_lengths_batches_and_steps(name, dynamo, tmp_path):
    if dynamo and torch.__version__ < "2.13":
        pytest.skip("this torch fixes the length of any LSTM's input")
    model = WithLengths(name)
    run = in_onnx_runtime(model, draw(3, 7, 1), tmp_path, dynamo=dynamo)
    assert_same(run, model, draw(0, 12, 5, 1, 9, steps=12))


@pytest.mark.slow
@each_layer
def test_onnx_takes_pack_and_unpack_around_the_layer(name, tmp_path):
    model = Packed(name)
    run = in_onnx_runtime(model, draw(3, 7, 1), tmp_path, dynamo=False)
    assert_same(run, model, draw(2, 12, 5, 1, 9, steps=12))


@pytest.mark.slow
@each_layer
def test_onnx_takes_the_layer_itself(name, tmp_path):
    layer = LAYERS[name]().eval()
    run = in_onnx_runtime(layer, draw(3, 7)[:1], tmp_path, dynamo=False)
    assert_same(run, layer, draw(1, 2, steps=9)[:1])
