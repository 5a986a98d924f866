import copy

import pytest
import torch
import torch.nn.functional as F
from toy import END, random_model, random_sources

from cover_fast import ModelConfig, Seq2Seq, use_backend
from cover_fast.config import PRESETS
from cover_fast.model.seq2seq import pad_ids


@pytest.mark.parametrize(
    ("preset", "millions"), [("baseline", 174), ("cover", 183), ("deep-rnn", 218)]
)
def test_parameter_counts(preset, millions):
    model = Seq2Seq.skeleton(ModelConfig.preset(preset))
    assert round(sum(p.numel() for p in model.parameters()) / 1e6) == millions


def test_a_new_deep_encoder_keeps_as_much_of_the_sentence_as_a_shallow_one():
    sizes = {"embedding_size": 128, "hidden_size": 128}
    sizes |= {"source_vocab_size": 1000, "target_vocab_size": 10}

    def scale_and_blur(preset):
        torch.manual_seed(0)
        model = Seq2Seq(ModelConfig.preset(preset, **sizes)).eval()
        states, _ = model.encoder(model.embedding(torch.randint(4, 1000, (16, 20))))
        states = states - states.mean((0, 1))
        return states.std(), F.cosine_similarity(states[:, 1:], states[:, :-1], dim=2).mean()

    deep, shallow = scale_and_blur("deep-rnn"), scale_and_blur("baseline")
    assert deep[0] > 0.7 * shallow[0]
    assert deep[1] < shallow[1] + 0.05


def batch(device="cpu"):
    return pad_ids(random_sources(3, 9, 1, 6), device), pad_ids(random_sources(7, 2, 5, 7), device)


def plain_loss(model, source, target, smoothing):
    with use_backend("reference"):
        logits = model(source, target).flatten(0, 1)
    return F.cross_entropy(logits, target.flatten(), ignore_index=0, label_smoothing=smoothing)


def assert_same_gradients(model, exact, tolerance):
    for (name, ours), theirs in zip(model.named_parameters(), exact.parameters(), strict=True):
        error = (ours.grad - theirs.grad).norm() / theirs.grad.norm()
        assert error < tolerance, name


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "luong"])
def test_fused_loss_and_gradients_equal_the_plain_ones(preset, tied, device, monkeypatch):
    model = random_model(preset, tie_embeddings=tied, activation="tanh").to(device).train()
    exact, (source, target) = copy.deepcopy(model).double(), batch(device)
    expected = plain_loss(exact, source, target, 0.1)
    expected.backward()
    monkeypatch.setattr(model.decoder, "advance", None)  # the plain way would need it
    with use_backend("fused"):
        loss = model.loss(source, target, label_smoothing=0.1)
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(model, exact, 1e-4)


@pytest.mark.parametrize("preset", ["cover", "no-attention"])
def test_the_fused_loss_in_plain_torch_as_a_gpu_runs_it(preset, monkeypatch):
    """Float64 has no kernels, so products and cells take the path that they take on a GPU."""
    model = random_model(preset, decoder_layers=3).double()
    exact, (source, target) = copy.deepcopy(model), batch()
    plain_loss(exact, source, target, 0.2).backward()
    monkeypatch.setattr(model.decoder, "advance", None)
    model.loss(source, target, label_smoothing=0.2).backward()
    assert_same_gradients(model, exact, 1e-10)


def test_gradients_under_dropout_follow_the_loss():
    model, (source, target) = random_model(dropout=0.3, activation="tanh").double().train(), batch()
    directions = [torch.randn_like(p) for p in model.parameters()]

    def loss_after(shift):
        with torch.no_grad():
            for parameter, direction in zip(model.parameters(), directions, strict=True):
                parameter += shift * direction
        torch.manual_seed(0)
        return model.loss(source, target)

    loss_after(0).backward()
    slope = sum((p.grad * d).sum() for p, d in zip(model.parameters(), directions, strict=True))
    difference = (loss_after(1e-6) - loss_after(-2e-6)) / 2e-6
    assert slope.item() == pytest.approx(difference.item(), rel=1e-6)


def test_a_loss_of_several_chunks():
    model = random_model(activation="tanh")
    exact = copy.deepcopy(model).double()
    source, target = (pad_ids(random_sources(*range(20, 50))) for _ in range(2))
    plain_loss(exact, source, target, 0.1).backward()
    model.loss(source, target, label_smoothing=0.1).backward()
    assert_same_gradients(model, exact, 1e-4)


def test_second_derivatives_of_the_loss():
    model, (source, target) = random_model(activation="tanh"), batch()
    exact = copy.deepcopy(model).double()
    for m, loss in (
        (model, model.loss(source, target)),
        (exact, plain_loss(exact, source, target, 0)),
    ):
        gradients = torch.autograd.grad(loss, list(m.parameters()), create_graph=True)
        sum(g.square().sum() for g in gradients).backward()
    assert_same_gradients(model, exact, 1e-4)


def test_the_loss_under_autocast_has_float32_gradients(device):
    model, (source, target) = random_model(activation="tanh").to(device).train(), batch(device)
    exact = copy.deepcopy(model).double()
    expected = plain_loss(exact, source, target, 0)
    expected.backward()
    with torch.autocast(device.type, torch.bfloat16):
        loss = model.loss(source, target)
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=2e-2)
    assert {p.grad.dtype for p in model.parameters()} == {torch.float32}
    assert_same_gradients(model, exact, 0.1)


@pytest.mark.parametrize("preset", PRESETS)
def test_logits_depend_neither_on_the_batch_nor_on_later_tokens(preset):
    model, (source, target) = random_model(preset), batch()
    together = model(source, target)
    changed = target[:1].clone()
    changed[:, 3:] = END
    torch.testing.assert_close(model(source[:1, :3], changed)[0, :4], together[0, :4])


def test_rows_that_are_all_padding_count_for_nothing():
    model, (source, target) = random_model(), batch()
    target[1] = 0
    assert model.loss(source, target).item() == pytest.approx(
        plain_loss(model, source, target, 0).item(), rel=1e-5
    )


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ([[19]], [[3]], "source has the id 19, outside a vocabulary of 19"),
        ([[3]], [[-1]], "target has the id -1"),
        ([[3], [3]], [[3]], "target"),
        ([[3.0]], [[3]], "source must hold int64 or int32 ids"),
        ([[3]], [[0]], "at least one token"),
    ],
)
def test_bad_batches(source, target, message):
    with pytest.raises(ValueError, match=message):
        random_model().loss(torch.tensor(source), torch.tensor(target))


@pytest.mark.parametrize(
    "bad", [{"hidden_size": 0}, {"kernel_size": 2}, {"dropout": 1}, {"activation": "gelu"}]
)
def test_bad_configs_name_the_field(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ModelConfig.preset("cover", **bad)
