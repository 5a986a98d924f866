"""`additive_scores` on every library, and what users build from it."""

import pytest
import torch
from ops.harness import LAYOUTS, assert_close, assert_matches_reference, differentiate

from cover_fast import AdditiveAttention, ops, use_backend


def inputs_for(target, batch, queries, steps, width):
    shapes = (batch, queries, width), (batch, steps, width)
    return [*(target.randn(*shape) for shape in shapes), target.randn(width, scale=width**-0.5)]


@pytest.mark.parametrize(
    "shape",
    [(2, 1, 5, 7), (2, 9, 18, 33), (1, 2, 3, 300), (0, 2, 3, 4), (2, 0, 3, 4), (2, 3, 0, 4)],
    ids=str,
)
def test_values_and_gradients(variant, shape):
    inputs = inputs_for(variant, *shape)
    assert_matches_reference(variant, "additive_scores", ops.additive_scores, inputs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_query_and_awkward_layouts(library, layout):
    query, keys, v = inputs_for(library, 2, 1, 5, 7)
    inputs = list(map(layout, (query[:, 0], keys, v)))
    scores, *_ = assert_matches_reference(library, "additive_scores", ops.additive_scores, inputs)
    assert scores.shape == (2, 5)


def test_a_gradient_of_a_gradient():
    inputs = torch.randn(2, 3, 4), torch.randn(2, 5, 4), torch.randn(4)

    def gradient(*x):
        return torch.autograd.grad(ops.additive_scores(*x).square().sum(), x, create_graph=True)

    with use_backend("reference"):
        expected = differentiate(gradient, [x.double() for x in inputs])
    with use_backend("fused"):
        assert_close(differentiate(gradient, inputs), expected)


def test_a_pointer_network_has_a_finite_loss_however_sure_it_is():
    layer, query, memory = AdditiveAttention(4, 6, 9), torch.randn(2, 5, 4), torch.randn(2, 5, 6)
    layer.v.data *= 1e4
    scores = layer.scores(query, layer.project(memory))
    assert_close(scores.softmax(2), layer(query, memory)[1])
    scores.masked_fill_(torch.ones(5, 5, dtype=torch.bool).tril(-1), -torch.inf)
    loss = torch.nn.functional.cross_entropy(scores.mT, torch.arange(5).expand(2, 5))
    loss.backward()
    assert all(x.isfinite().all() for x in (loss, *(p.grad for p in layer.parameters())))


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_a_mask_may_change_in_place_after_a_call(backend):
    layer, query, memory = AdditiveAttention(4, 6, 9), torch.randn(2, 4), torch.randn(2, 5, 6)

    def gradients(passed):
        mask, loss = torch.ones(2, 5, dtype=torch.bool), 0
        for step in range(3):
            with use_backend(backend):
                loss = loss + layer(query, memory, passed(mask))[0].square().sum()
            mask[:, step] = False
        return torch.autograd.grad(loss, list(layer.parameters()))

    assert all(map(torch.equal, gradients(lambda mask: mask), gradients(torch.clone)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("queries", [(), (3,)])
def test_the_layer_can_be_scripted(queries):
    layer = AdditiveAttention(4, 6, 9)
    scripted = torch.jit.script(layer)
    query, memory = torch.randn(2, *queries, 4), torch.randn(2, 5, 6)
    mask = torch.tensor([[1, 0, 1, 1, 0], [0] * 5]).bool()
    keys = scripted.project(memory, mask)
    assert_close(scripted(query, memory), layer(query, memory))
    assert_close(scripted(query, memory, mask, keys=keys), layer(query, memory, mask))
    assert_close(scripted.scores(query, keys), layer.scores(query, keys))


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"keys must have shape \[2, T, 4\], got \[2, 5, 3\]"):
        ops.additive_scores(torch.ones(2, 4), torch.ones(2, 5, 3), torch.ones(4))
