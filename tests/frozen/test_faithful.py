"""A frozen model computes what the original did, or says why it cannot."""

import copy
import pickle
import threading
import weakref
from functools import partial

import pytest
import torch
from ops.harness import assert_close, run_python
from torch import nn
from torch.nn.utils import prune

from cover_fast import LSTM, ConvStack, CoveREncoder, freeze

X = torch.linspace(-1, 1, 40).view(5, 2, 4)
KINDS = nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, LSTM, CoveREncoder, ConvStack


class Classifier(nn.Module):
    def __init__(self, kind=nn.LSTM):
        super().__init__()
        self.dropout, self.rnn = nn.Dropout(), kind(4, 6)

    def forward(self, x):
        _, state = self.rnn(self.dropout(x))
        return state[0] if isinstance(self.rnn, nn.LSTM) else state


@pytest.mark.parametrize("kind", KINDS)
def test_a_frozen_layer_is_an_instance_of_its_class(kind):
    frozen = freeze(kind(4, 6))
    for layer in frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)):
        assert [isinstance(layer, x) for x in KINDS] == [issubclass(kind, x) for x in KINDS]
        assert type(layer).__name__ == kind.__name__
        assert "precision=float32" in repr(layer.double())


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_model_that_asks_for_its_layers_class(kind):
    model = Classifier(kind)
    assert_close(freeze(model)(X), model.eval()(X))


def by_compiling(model):
    model.forward = torch.compile(model.forward, backend="eager")


def by_a_lambda(model):
    model.forward = lambda x: Classifier.forward(model, x)


def by_globals(source, model):
    names = {"m": model, "models": [model], "run": partial(Classifier.forward, model)}
    names["compiled"] = torch.compile(model.forward, backend="eager")
    model.forward = eval(f"lambda x: {source}", names | {"Classifier": Classifier})


def by_a_weak_reference(model):
    model.dropout.parent = weakref.ref(model)


def by_a_weak_proxy(model):
    vars(model.dropout)["parent"] = weakref.proxy(model)


def by_a_hook(model):
    model.register_forward_hook(lambda _, inputs, y: Classifier.forward(model, *inputs))


def by_a_lock(model):
    model.lock = threading.Lock()


TIES = by_compiling, by_a_lambda, by_a_hook, by_a_lock, by_a_weak_reference, by_a_weak_proxy
THROUGH_GLOBALS = (
    "Classifier.forward(m, x)",
    "Classifier.forward(models[0], x)",
    "[Classifier.forward(m, y) for y in [x]][0]",
    "run(x)",
    "compiled(x)",
)


@pytest.mark.parametrize("tie", [*TIES, *(partial(by_globals, x) for x in THROUGH_GLOBALS)])
def test_a_model_that_cannot_be_copied_is_frozen_in_place(tie):
    model = Classifier()
    expected = copy.deepcopy(model).eval()(X)
    tie(model)
    with pytest.raises(ValueError, match="pass inplace=True"):
        freeze(model)
    assert model.training
    assert freeze(model, inplace=True) is model
    assert not list(model.parameters())
    assert_close(model(X), expected)


def test_what_a_copy_takes_along_is_no_obstacle():
    model = Classifier()
    model.forward = partial(Classifier.forward, model)
    model.activation = torch.compile(lambda x: x.relu(), backend="eager")
    model.register_forward_hook(lambda _module, _inputs, y: 2 * y)
    model.register_load_state_dict_post_hook(lambda *_: model.zero_grad())
    assert_close(freeze(model)(X), model.eval()(X))
    assert_close(freeze(torch.compile(model, backend="eager"))(X), model(X))


def test_an_error_in_place_freezes_no_layer():
    model = nn.ModuleList([nn.GRU(4, 6), nn.GRU(4, 6)])
    model[1].bias_hh_l0.data[0] = torch.nan
    with pytest.raises(ValueError, match="bias_hh_l0 holds NaN"):
        freeze(model, inplace=True)
    assert [type(layer) for layer in model] == [nn.GRU, nn.GRU]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "edit",
    [
        "layer.weight_hh_l0.data *= 0",
        "layer.weight_hh_l0.data = torch.zeros(24, 6)",
        "layer.weight_hh_l0.data[0] = 0",
        "layer.weight_hh_l0[:2].T.zero_()",
        "layer.bias_ih_l0.chunk(4)[1].fill_(1)",
        "layer.weight_hh_l0.detach().numpy()[0] = 0",
        "nn.init.xavier_uniform_(layer.all_weights[0][0])",
        "torch.mul(layer.bias_hh_l0, 2, out=layer.bias_hh_l0)",
        "torch._foreach_mul_(layer.all_weights[0], 2)",
        "layer.convs[0].weight.data.mul_(2)",
        "layer.convs[0].bias.zero_()",
        "layer.convs[0].bias = None",
        "layer.convs[0] = nn.Conv1d(6, 6, 3)",
        "layer.convs.append(nn.Conv1d(6, 6, 3))",
        "layer.weight_hh_l0.__array__()[0] = 0",
        "prune.identity(layer.convs[1], 'weight')",
        "layer.reset_parameters()",
    ],
)
def test_an_edit_of_a_weight_is_an_error(mode, edit):
    names = {"layer": freeze(CoveREncoder(4, 6)), "torch": torch, "nn": nn, "prune": prune}
    with mode(), pytest.raises(Exception, match=r"cannot be set or edited|read-only"):
        exec(edit, names)


@pytest.mark.parametrize("allow_rnn", [False, True])
@pytest.mark.parametrize("edit", ["w.data *= 0", "w.data.mul_(0)", "w[0] = 0", "w[:2].zero_()"])
@pytest.mark.slow
def test_an_edit_is_an_error_under_torch_compile(allow_rnn, edit):
    names = {"cell": freeze(nn.GRUCell(4, 6))}
    exec(f"def step(x):\n w = cell.weight_ih\n {edit}\n return cell(x)", names)
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=allow_rnn), pytest.raises(Exception, match="edited"):
        torch.compile(names["step"], backend="aot_eager")(X[0])


def test_names_and_methods_of_a_subclass_are_no_obstacle():
    class Own(nn.GRU):
        _cell = "its own"

        def __deepcopy__(self, memo):
            twin = Own(4, 6)
            twin.load_state_dict(self.state_dict(), strict=False)
            twin.register_buffer("weight_hh_l0_mask", torch.ones(1))
            return twin

    layer = Own(4, 6)
    assert_close(copy.deepcopy(freeze(layer))(X), layer(X))


def test_a_weight_can_be_read_in_any_way():
    layer = nn.GRUCell(4, 6)
    weight = freeze(layer).weight_hh
    twins = weight.clone(), weight * 1, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))
    for twin in *twins, torch.empty(18, 6).copy_(weight), torch.tensor(weight.tolist()):
        assert type(twin) is torch.Tensor
        assert torch.equal(twin.mul_(2), 2 * layer.weight_hh)
    assert weight.data.new_zeros(2).add_(1).tolist() == [1, 1]


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_a_plain_layer_refuses_integers(kind):
    state = freeze(kind(4, 6), precision="int8").state_dict()
    with pytest.raises(RuntimeError, match="size mismatch for weight_hh"):
        kind(4, 6).load_state_dict(state, strict=False)


def test_freezing_again_gives_that_precision_or_an_error():
    layer = CoveREncoder(4, 6)
    again = freeze(freeze(layer), precision="int8")
    assert again.precision == "int8"
    assert torch.equal(again(X)[0], freeze(layer, precision="int8")(X)[0])
    assert torch.equal(freeze(again, precision="int8")(X)[0], again(X)[0])
    for precision in "float32", "float16":
        with pytest.raises(ValueError, match="already frozen in int8"):
            freeze(again, precision=precision)


def compare(_rank, model, expected):
    assert torch.equal(model(X), expected)


@pytest.mark.slow
def test_a_spawned_process_takes_it():
    result = run_python(__file__)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    frozen = freeze(Classifier(CoveREncoder), precision="int8")
    torch.multiprocessing.spawn(compare, (frozen, frozen(X)))
