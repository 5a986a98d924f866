"""A state dict says whether its convolutions are causal, and which activation they have."""

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations

from cover_fast import ConvStack, CoveREncoder, freeze, restore

X = torch.linspace(-1, 1, 40).view(5, 2, 4)
KEY = "convs._extra_state"
LAYERS = {
    "encoder": lambda **options: CoveREncoder(4, 4, **options),
    "convolutions": lambda **options: ConvStack(4, **options),
    "frozen encoder": lambda **options: freeze(CoveREncoder(4, 4, **options)),
    "frozen convolutions": lambda **options: freeze(ConvStack(4, **options), precision="int8"),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


@each_layer
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("odd", "named"), [({"causal": True}, "causal=True"), ({"activation": "tanh"}, "tanh")]
)
def test_another_design_is_refused_either_way(name, strict, odd, named):
    models = [nn.Sequential(LAYERS[name](**options)) for options in ({}, odd)]
    for saved, loading in models, models[::-1]:
        state = safetensors.torch.load(safetensors.torch.save(saved.state_dict()))
        with pytest.raises(RuntimeError, match=rf"0\.convs were saved with .*{named}"):
            loading.load_state_dict(state, strict=strict)
        saved.load_state_dict(state)


@each_layer
def test_a_state_dict_that_does_not_say_loads_into_any(name):
    state = LAYERS[name]().state_dict()
    del state[KEY]
    layer = LAYERS[name](causal=True)
    layer.load_state_dict(state)
    assert torch.equal(layer.convs[0].bias, state["convs.0.bias"])


def mean(*layers):
    states = [layer.state_dict() for layer in layers]
    return {key: sum(x[key].bfloat16() / len(states) for x in states) for key in states[0]}


def test_an_average_says_the_same_unless_it_mixes_designs():
    alike = [CoveREncoder(4, 4, causal=True, activation="sigmoid") for _ in range(3)]
    restored = restore(nn.LSTM(4, 4), mean(*alike))
    assert (restored.causal, restored.activation) == (True, "sigmoid")
    with pytest.raises(RuntimeError, match="differ in them been averaged"):
        alike[0].load_state_dict(mean(*alike, CoveREncoder(4, 4, causal=True)))


def test_restore_gives_each_layer_its_own():
    trained = nn.ModuleList(
        [
            CoveREncoder(4, 4, causal=True),
            CoveREncoder(4, 4, activation="tanh"),
            ConvStack(4, causal=True),
        ]
    )
    rebuilt = nn.ModuleList([nn.LSTM(4, 4), CoveREncoder(4, 4, causal=True), ConvStack(4)])
    with pytest.raises(ValueError, match=r"1\.convs were saved with .*causal=False"):
        restore(rebuilt, trained.state_dict(), causal=True)
    assert type(rebuilt[0]) is nn.LSTM
    restore(rebuilt, trained.state_dict())
    assert all(torch.equal(a(X)[0], b(X)[0]) for a, b in zip(rebuilt, trained, strict=True))


def test_restore_takes_keywords_for_a_state_dict_that_does_not_say():
    trained = CoveREncoder(4, 4, causal=True, activation="tanh")
    state = {key: x for key, x in trained.state_dict().items() if key != KEY}
    restored = restore(nn.LSTM(4, 4), state, causal=True, activation="tanh")
    assert torch.equal(restored(X)[0], trained(X)[0])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_restore_takes_what_hooks_make_of_the_keys():
    trained = nn.ModuleDict(
        {"old": CoveREncoder(4, 4), "head": nn.utils.weight_norm(nn.Linear(4, 4))}
    )
    head = parametrizations.weight_norm(nn.Linear(4, 4))
    rebuilt = nn.ModuleDict({"new": nn.LSTM(4, 4), "head": head})

    def rename(_module, state, *_):
        for key in list(state):
            state[key.replace("old.", "new.")] = state.pop(key)

    rebuilt.register_load_state_dict_pre_hook(rename)
    restore(rebuilt, trained.state_dict())
    torch.testing.assert_close(rebuilt.head(rebuilt.new(X)[0]), trained.head(trained.old(X)[0]))


def test_a_multiple_says_the_same_and_noise_says_nothing():
    state = CoveREncoder(4, 4, causal=True).state_dict()
    assert restore(nn.LSTM(4, 4), {key: 3 * x for key, x in state.items()}).causal
    for change in torch.zeros_like, torch.randn_like:
        assert not restore(nn.LSTM(4, 4), {key: change(x) for key, x in state.items()}).causal
