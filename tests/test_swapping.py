"""`accelerate` and `restore` on other people's models."""

import copy
import pickle

import pytest
import torch
from ops.harness import KernelLog, assert_close
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import cover_fast
from cover_fast import ConvStack, CoveREncoder, accelerate, restore

X = torch.linspace(-1, 1, 40).view(5, 2, 4)


class Model(nn.Module):
    def __init__(self, lstm=None):
        super().__init__()
        self.rnn, self.convs = lstm or nn.LSTM(4, 6, 2), ConvStack(6, 1)

    def forward(self, x):
        return self.convs(self.rnn(x)[0])


class Named(nn.LSTM):
    def describe(self):
        return f"{self.hidden_size} wide"


class Doubling(nn.LSTM):
    def forward(self, x):
        return super().forward(2 * x)


def on_kernel(lstm):
    with KernelLog() as log:
        y, _ = lstm(X)
    assert "cpu.recurrent_layer" in log.seen
    return y


def test_it_is_still_an_lstm_with_the_same_parameters():
    model = Model()
    plain, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), lr=1)
    assert accelerate(accelerate(model)) is model
    assert type(model.rnn) is cover_fast.LSTM
    assert isinstance(model.rnn, nn.LSTM)
    assert type(model.rnn).__name__ == model.rnn.mode == "LSTM"
    assert repr(model) == repr(plain)
    assert_close(on_kernel(model.rnn), plain.rnn(X)[0])

    model(X).sum().backward()
    optimizer.step()
    assert not torch.equal(model.rnn.weight_hh_l1, plain.rnn.weight_hh_l1)
    plain.load_state_dict(model.state_dict())
    assert_close(model(X), plain(X))


def test_hooks_and_tied_weights_go_on_working():
    lstm, calls = nn.LSTM(4, 4), []
    lstm.weight_hh_l0 = lstm.weight_ih_l0
    lstm.register_forward_hook(lambda *_: calls.append("forward"))
    lstm.bias_ih_l0.register_hook(lambda _: calls.append("gradient"))
    expected = torch.autograd.grad(lstm(X)[0].sum(), lstm.weight_ih_l0)
    on_kernel(accelerate(lstm)).sum().backward()
    assert calls == ["forward", "forward", "gradient"]
    assert_close([lstm.weight_hh_l0.grad], expected)


def test_a_parametrization_goes_on_working_and_can_be_removed():
    lstm = parametrizations.weight_norm(nn.LSTM(4, 6), "weight_hh_l0")
    expected = lstm(X)[0]
    assert_close(y := on_kernel(accelerate(lstm)), expected)
    y.sum().backward()
    assert lstm.parametrizations.weight_hh_l0.original0.grad.any()
    parametrize.remove_parametrizations(lstm, "weight_hh_l0")
    assert type(lstm) is cover_fast.LSTM
    assert_close(on_kernel(lstm), expected)


def test_pruning_goes_on_working():
    lstm = prune.l1_unstructured(nn.LSTM(4, 6), "weight_hh_l0", 0.5)
    on_kernel(accelerate(lstm)).sum().backward()
    assert torch.equal(lstm.weight_hh_l0_orig.grad != 0, lstm.weight_hh_l0_mask.bool())


@pytest.mark.parametrize(
    "twin", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_subclass_keeps_its_name_and_its_methods(twin):
    expected = (lstm := Named(4, 6))(X)[0]
    lstm = twin(accelerate(lstm))
    assert isinstance(lstm, Named)
    assert (type(lstm).__name__, lstm.describe()) == ("Named", "6 wide")
    assert_close(on_kernel(lstm), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layer", [CoveREncoder(4, 6), cover_fast.freeze(nn.GRU(4, 6))])
def test_a_layer_of_ours_is_left_without_a_word(layer):
    kind = type(layer)
    assert type(accelerate(layer)) is kind


@pytest.mark.filterwarnings("ignore:.*proj")
@pytest.mark.parametrize("options", [{"proj_size": 3}, {"bidirectional": True, "bias": False}])
def test_another_dtype_gives_what_torch_gives(options):
    plain = nn.LSTM(4, 6, 2, **options)
    ours = accelerate(copy.deepcopy(plain)).double()
    assert torch.equal(ours(X.double())[0], plain.double()(X.double())[0])


@pytest.mark.parametrize("kind", [nn.LSTM, cover_fast.LSTM, Named, CoveREncoder])
@pytest.mark.parametrize("causal", [False, True])
def test_restore_puts_the_convolutions_back(kind, causal):
    options = {"activation": "tanh", "causal": causal}
    trained = Model(CoveREncoder(4, 6, 2, conv_layers=2, kernel_size=5, **options))
    rebuilt = Model(kind(4, 6, 2)).eval()
    weight = rebuilt.rnn.weight_ih_l0
    assert restore(rebuilt, trained.state_dict(), **options) is rebuilt
    assert isinstance(rebuilt.rnn, CoveREncoder)
    assert rebuilt.rnn.weight_ih_l0 is weight
    assert not rebuilt.rnn.convs.training
    assert torch.equal(rebuilt(X), trained(X))


def test_restore_takes_a_bare_or_shared_lstm_and_leaves_a_plain_one():
    trained = CoveREncoder(4, 3, bidirectional=True)
    assert torch.equal(
        restore(nn.LSTM(4, 3, bidirectional=True), trained.state_dict())(X)[0], trained(X)[0]
    )
    shared = nn.LSTM(4, 3, bidirectional=True)
    state = nn.ModuleList([trained, trained, nn.LSTM(2, 2)]).state_dict()
    model = restore(nn.ModuleList([shared, shared, nn.LSTM(2, 2)]), state)
    assert [type(layer) for layer in model] == [CoveREncoder, CoveREncoder, nn.LSTM]


def test_restore_keeps_an_encoder_that_fits():
    trained = Model(CoveREncoder(4, 6, activation="tanh"))
    rebuilt = restore(Model(CoveREncoder(4, 6, activation="tanh")), trained.state_dict())
    assert torch.equal(rebuilt(X), trained(X))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("other.convs.0.weight", torch.ones(6, 6, 3)),
        ("rnn.convs.7.weight", torch.ones(6, 6, 3)),
        ("rnn.convs.0.weight", torch.ones(5, 5, 3)),
        ("rnn.convs.0.weight", torch.ones(6, 6, 2)),
        ("rnn.convs.1.weight", torch.ones(6, 6, 5)),
        ("rnn.convs.2.bias", None),
        ("rnn.weight_hh_l1", torch.ones(2, 2)),
        ("convs.convs.0.bias", "text"),
    ],
)
def test_restore_names_the_key_that_does_not_fit_and_changes_nothing(key, value):
    state = Model(CoveREncoder(4, 6, 2)).state_dict() | {key: value}
    model = Model()
    before = model(X)
    with pytest.raises(ValueError, match=key):
        restore(model, {name: x for name, x in state.items() if x is not None})
    assert type(model.rnn) is nn.LSTM
    assert torch.equal(model(X), before)


def test_restore_refuses_convolutions_that_would_be_wrong():
    with pytest.raises(ValueError, match=r"convs\.0\.weight would never be used"):
        restore(Doubling(4, 6), CoveREncoder(4, 6).state_dict())
    state = CoveREncoder(4, 6, bidirectional=True).state_dict()
    with pytest.raises(ValueError, match="causal=True needs bidirectional=False"):
        restore(nn.LSTM(4, 6, bidirectional=True), state, causal=True)


@pytest.mark.parametrize("change", [accelerate, cover_fast.freeze])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch_first", [False, True])
def test_the_output_lies_in_memory_as_torchs_does(change, dtype, batch_first):
    lstm, x = nn.LSTM(4, 6, batch_first=batch_first, dtype=dtype), X.to(dtype)
    expected = lstm(x)[0].stride()
    assert change(lstm)(x)[0].stride() == expected


def test_keywords_reach_an_encoder_that_is_there_and_it_keeps_its_own_without_them():
    trained = CoveREncoder(4, 6, causal=True, activation="tanh")
    encoder = restore(nn.LSTM(4, 6), trained.state_dict())
    restore(encoder, trained.state_dict(), causal=True, activation="tanh")
    assert torch.equal(encoder(X)[0], trained(X)[0])
    assert torch.equal(restore(encoder, trained.state_dict())(X)[0], trained(X)[0])


@pytest.mark.parametrize("index", [0, 2])
def test_an_encoder_with_a_pruned_convolution_takes_its_own_kind(index):
    trained, rebuilt = CoveREncoder(4, 6), CoveREncoder(4, 6)
    for encoder in trained, rebuilt:
        prune.l1_unstructured(encoder.convs[index], "weight", 0.5)
    assert torch.equal(restore(rebuilt, trained.state_dict())(X)[0], trained(X)[0])


def test_a_subclass_that_is_accelerated_and_restored_can_be_pickled():
    trained = CoveREncoder(4, 6)
    twin = pickle.loads(pickle.dumps(restore(accelerate(Named(4, 6)), trained.state_dict())))
    assert twin.describe() == "6 wide"
    assert torch.equal(twin(X)[0], trained(X)[0])


def test_restore_refuses_a_path_and_a_forward_that_is_set_on_the_layer():
    lstm = nn.LSTM(4, 6)
    with pytest.raises(TypeError, match="state_dict must be a dict of tensors, got str"):
        restore(lstm, "model.pt")
    lstm.forward = lstm.forward
    with pytest.raises(ValueError, match="has its own forward"):
        restore(lstm, CoveREncoder(4, 6).state_dict())
