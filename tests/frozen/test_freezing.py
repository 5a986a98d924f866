"""What `freeze` makes of a model, and what it refuses."""

import copy
import gc
import pickle
import threading
import warnings
import weakref

import pytest
import torch
from ops.harness import assert_close, run_python
from torch import nn
from torch.nn.utils import parametrizations, prune

from cover_fast import ConvStack, CoveREncoder, ModelConfig, Seq2Seq, accelerate, freeze
from cover_fast.frozen.base import FrozenLayer

X = torch.linspace(-1, 1, 40).view(5, 2, 4)


def test_the_copy_is_independent_and_has_no_dropout():
    model = nn.ModuleDict({"lstm": nn.LSTM(4, 6, 2, dropout=0.9), "head": nn.Linear(6, 1)})
    frozen = freeze(model)
    assert model.training
    assert not frozen.training
    assert type(model.lstm) is nn.LSTM
    expected = model.eval().head(model.lstm(X)[0])
    for parameter in model.parameters():
        parameter.data.zero_()
    assert_close(frozen.head(frozen.train().lstm(X)[0]), expected)


def test_a_shared_layer_is_frozen_once():
    shared = accelerate(nn.LSTM(4, 6))
    frozen = freeze(nn.ModuleList([nn.Sequential(shared), nn.Sequential(shared)]))
    assert frozen[0][0] is frozen[1][0]
    assert isinstance(frozen[0][0], FrozenLayer)


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda module, name: prune.l1_unstructured(module, name, 0.5),
    ],
)
def test_the_effective_weights_are_frozen(wrap):
    model = nn.ModuleDict({"layer": CoveREncoder(4, 6), "other": nn.Linear(2, 2)})
    wrap(model.layer, "weight_hh_l0")
    wrap(model.layer.convs[0], "weight")
    wrap(model.other, "weight")
    for parameter in model.parameters():  # as an optimiser would, after the last call
        parameter.data.add_(0.1)
    before = copy.deepcopy(model.state_dict())
    frozen = freeze(model)
    assert all(torch.equal(x, before[name]) for name, x in model.state_dict().items())
    assert not list(frozen.layer.parameters())
    assert_close(frozen.layer(X)[0], model.eval().layer(X)[0])


def test_hooks_and_other_attributes_come_along():
    layer = nn.LSTM(4, 6)
    layer.first_h, layer.label = nn.Parameter(torch.ones(6)), "mine"
    layer.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    layer.register_forward_hook(lambda module, _, result: result[0] + module.first_h)
    frozen = freeze(layer)
    assert frozen.label == "mine"
    assert_close(frozen(X), layer(X))


def test_a_frozen_model_is_left_as_it_is():
    frozen = freeze(nn.Sequential(nn.LSTM(4, 6)), precision="int8")
    with warnings.catch_warnings(action="error"):
        again = freeze(frozen)
    assert again[0].precision == "int8"
    assert torch.equal(again(X)[0], frozen(X)[0])


def test_a_whole_translation_model():
    sizes = {"source_vocab_size": 9, "target_vocab_size": 9, "embedding_size": 8, "hidden_size": 8}
    model, ids = Seq2Seq(ModelConfig(**sizes)).eval(), torch.tensor([[4, 5, 3], [6, 3, 0]])
    assert_close(freeze(model)(ids, ids), model(ids, ids))


@pytest.mark.parametrize(("precision", "share"), [("float16", 0.52), ("int8", 0.5)])
@pytest.mark.parametrize("sizes", [(40, 256, 3), (640, 256, 1)])
def test_it_holds_fewer_bytes_and_not_the_originals(precision, share, sizes):
    layer = nn.LSTM(*sizes)
    original, weight = sum(p.nbytes for p in layer.parameters()), weakref.ref(layer.weight_hh_l0)
    frozen = freeze(layer, precision=precision)
    del layer
    gc.collect()
    assert weight() is None
    assert sum(x.nbytes for x in [*frozen.buffers(), *frozen._vectors.values()]) < share * original


class Doubling(nn.LSTM):
    def forward(self, x):
        return 2 * super().forward(x)[0]


@pytest.mark.parametrize(
    ("layer", "cause"),
    [(nn.LSTM(4, 6, proj_size=2), "proj_size"), (Doubling(4, 6), "forward of its own")],
)
def test_what_cannot_be_frozen_stays_with_one_warning(layer, cause):
    with pytest.warns(UserWarning, match=f"leaves odd .* as it is.*{cause}") as caught:
        frozen = freeze(nn.ModuleDict({"odd": layer, "plain": nn.LSTM(4, 6)}))
    assert len(caught) == 1
    assert type(frozen.odd) is type(layer)
    assert frozen.odd is not layer
    assert isinstance(frozen.plain, FrozenLayer)


def test_nothing_to_freeze_is_a_warning():
    with pytest.warns(UserWarning, match="nothing to freeze"):
        assert isinstance(freeze(nn.Linear(2, 2)), nn.Linear)


@pytest.mark.parametrize(
    ("name", "value", "precision", "message"),
    [
        ("weight_hh_l0", 7e4, "float16", "reaches 70000, which float16 cannot hold; use float32"),
        ("convs.1.bias", -7e4, "float16", "reaches 70000"),
        ("weight_hh_l0", torch.nan, "float32", "holds NaN"),
        ("convs.0.weight", torch.inf, "int8", "holds NaN or infinity"),
    ],
)
def test_a_weight_that_does_not_fit_is_named(name, value, precision, message):
    model = nn.ModuleDict({"encoder": CoveREncoder(4, 6)})
    model.encoder.get_parameter(name).data.view(-1)[3] = value
    with pytest.raises(ValueError, match=rf"freeze encoder \(CoveREncoder\): {name} {message}"):
        freeze(model, precision=precision)


def test_bad_arguments():
    with pytest.raises(ValueError, match="must be one of float32, float16, int8, got 'int4'"):
        freeze(ConvStack(2), precision="int4")
    with pytest.raises(ValueError, match=r"weight_ih_l0 is on meta: pass model\.cpu\(\)"):
        freeze(nn.LSTM(2, 2, device="meta"))
    with pytest.raises(TypeError, match=r"must be an nn\.Module, got dict"):
        freeze({})


@pytest.mark.slow
def test_without_the_kernels_it_says_why_not():
    script = "import sys, torch, cover_fast; sys.modules['cover_fast._cpu'] = None; "
    result = run_python("-c", script + "cover_fast.freeze(torch.nn.LSTM(2, 2))")
    assert "frozen layers need the CPU kernels" in result.stderr.splitlines()[-1]
    assert "install GCC or Clang" in result.stderr.splitlines()[-1]


class Rebuilt(nn.Module):
    """Is copied by way of its constructor and its state dict, as Flair's language model is."""

    def __init__(self):
        super().__init__()
        self.rnn, self.scale = nn.LSTM(4, 3), nn.Parameter(torch.rand(3))

    def forward(self, x):
        return self.rnn(x)[0] * self.scale

    def __getstate__(self):
        return {"weights": self.state_dict()}

    def __setstate__(self, state):
        self.__init__()
        self.load_state_dict(state["weights"])


class Forgetful(Rebuilt):
    def train(self, mode=True):
        super().train(mode)

    def __deepcopy__(self, _memo):
        return Forgetful()


class Locked(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.lock = nn.LSTM(4, 3), threading.Lock()

    def forward(self, x):
        return self.rnn(x)[0]

    def __getstate__(self):
        return vars(self) | {"lock": None}


@pytest.mark.parametrize("kind", [Rebuilt, Forgetful, Locked])
def test_a_parent_with_its_own_way_of_being_copied(kind):
    model, x = kind(), torch.randn(5, 4)
    model.rnn = CoveREncoder(4, 3)
    for frozen in freeze(model), freeze(freeze(model)):
        assert frozen.rnn.precision == "float32"
        torch.testing.assert_close(frozen(x), model(x))
        assert not set(frozen.parameters()) & set(model.parameters())


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 6)
        self.rnn.register_forward_hook(self.record)

    def record(self, _layer, _inputs, output):
        self.last = [output]

    def forward(self, x):
        self.rnn(x)
        return self.last[0][0]


def test_a_hook_belongs_to_the_copy_and_a_kept_state_loses_its_history():
    model = Recorder()
    model(2 * X)
    frozen = freeze(model)
    assert frozen.last[0][0].grad_fn is None
    assert_close([frozen(X)], [model(X)])


class Helpful(nn.LSTM):
    FILL = 0.5

    def __init__(self):
        super().__init__(4, 6)
        self._batch, self.precision, self.convs_gain = 2, "high", nn.Parameter(torch.ones(()))

    @property
    def shape(self):
        return 1, self._batch, self.hidden_size

    def first_state(self):
        return (self.convs_gain * torch.full(self.shape, self.FILL),) * 2


@pytest.mark.parametrize("prepare", [lambda layer: layer, accelerate])
def test_a_subclass_keeps_its_members(prepare):
    layer = prepare(parametrizations.weight_norm(Helpful(), "weight_hh_l0"))
    frozen = pickle.loads(pickle.dumps(freeze(layer)))
    assert isinstance(frozen, FrozenLayer)
    assert [name for name, _ in frozen.named_parameters()] == ["convs_gain"]
    assert frozen.precision == "high"
    assert_close([frozen(X, frozen.first_state())[0]], [layer(X, layer.first_state())[0]])


class Doubled(nn.LSTM):
    def __call__(self, x):
        return super().__call__(2 * x)


def with_a_dropped_weight():
    layer = nn.LSTM(4, 6)
    layer.raw = layer.weight_hh_l0
    del layer.weight_hh_l0
    layer.register_forward_pre_hook(lambda own, _: setattr(own, "weight_hh_l0", own.raw / 2))
    return layer


@pytest.mark.parametrize(
    ("make", "cause"),
    [(lambda: Doubled(4, 6), "forward of its own"), (with_a_dropped_weight, "is no parameter")],
)
def test_a_layer_that_other_code_takes_part_in_is_left(make, cause):
    layer = make()
    with pytest.warns(UserWarning, match=cause):
        assert_close([freeze(layer)(X)[0]], [layer(X)[0]])


@pytest.mark.parametrize("name", ["weight_hh_l0", "activation", "convs"])
def test_what_is_packed_cannot_be_set(name):
    frozen = freeze(CoveREncoder(4, 6))
    with pytest.raises(AttributeError, match=f"{name} cannot be set"):
        setattr(frozen, name, getattr(frozen, name))


def test_a_state_dict_is_a_copy():
    frozen = freeze(nn.LSTM(4, 6), precision="int8")
    before = copy.deepcopy(frozen.state_dict())
    for x in frozen.state_dict().values():
        x.zero_()
    torch.testing.assert_close(frozen.state_dict(), before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        lambda layer: torch.func.jvp(layer, (X,), (X,)),
        lambda layer: torch.jit.trace(layer, X),
        lambda layer: torch.export.export(layer, (X,)),
    ],
    ids=["jvp", "trace", "export"],
)
def test_what_would_go_wrong_without_a_word_is_refused(use):
    with pytest.raises(RuntimeError, match="use the original model"):
        use(freeze(nn.LSTM(4, 6)))


def test_a_compiled_parent_can_read_a_weight():
    frozen = freeze(nn.LSTM(4, 6), precision="int8")

    def run(x):
        return frozen(x.to(frozen.weight_ih_l0.dtype))[0]

    with torch._dynamo.config.patch(allow_rnn=True):
        assert torch.equal(torch.compile(run, backend="aot_eager", fullgraph=True)(X), run(X))
    torch.compiler.reset()
    assert torch.equal(torch.compile(run, backend="aot_eager")(X), run(X))
