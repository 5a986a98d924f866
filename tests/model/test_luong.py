"""Luong's decoder as a PyTorch model. tests/convert holds its numbers to OpenNMT-py's."""

import pytest
import torch
from toy import LUONG, random_luong, random_sources

from cover_fast import Engine, ModelConfig, use_backend
from cover_fast.model.seq2seq import pad_ids
from cover_fast.store.shapes import weight_shapes


@pytest.fixture(params=LUONG)
def model(request):
    return random_luong(request.param)


def test_the_shapes_are_known_without_torch(model):
    shapes = {name: list(weight.shape) for name, weight in model.weights().items()}
    assert weight_shapes(model.config) == shapes


def test_a_sentence_has_the_same_logits_alone_and_in_a_batch(model):
    sources, targets = random_sources(1, 7, 3), random_sources(4, 2, 5)
    together = model(pad_ids(sources), pad_ids(targets))
    for logits, source, target in zip(together, sources, targets, strict=True):
        alone = model(pad_ids([source]), pad_ids([target]))[0]
        torch.testing.assert_close(logits[: len(target)], alone, atol=1e-4, rtol=1e-4)


def test_the_loss_is_the_mean_of_what_the_native_engine_scores(model):
    """The engine has the equations a second time, in C++."""
    sources, targets = random_sources(5, 2, 8), random_sources(3, 6, 2)
    with use_backend("fused"):
        scores = Engine(model).score(sources, [target[:-1] for target in targets])
    loss = model.loss(pad_ids(sources), pad_ids(targets))
    assert loss.item() == pytest.approx(-sum(scores) / sum(map(len, targets)), rel=1e-5)


def test_the_loss_reaches_every_weight_even_beside_an_empty_source(model):
    source, target = pad_ids([*random_sources(5, 2), []]), pad_ids(random_sources(3, 6, 2))
    model.loss(source, target).backward()
    for name, weight in model.named_parameters():
        assert weight.grad.isfinite().all(), name
        assert weight.grad.any(), name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder": "other"}, "decoder must be one of bahdanau, luong"),
        ({"decoder": "luong", "attention_score": "general"}, "one of additive, bilinear, dot"),
        ({"attention_score": "dot"}, "attention_score='dot' needs the luong decoder"),
        ({"input_feeding": True}, "input_feeding=True needs the luong decoder"),
        ({"bridge": True}, "bridge=True needs the luong decoder"),
        ({"decoder": "luong", "attention": False}, "needs attention"),
        ({"decoder": "luong", "bidirectional": True, "hidden_size": 7}, "must be even"),
        ({"decoder": "luong", "tie_embeddings": True, "hidden_size": 8}, "got 1000 and 8"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ModelConfig(**options)
