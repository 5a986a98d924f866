"""What the benchmarks of layers and ops share: their work, its check and its name."""

import torch


def passes(function, leaves, backward):
    """Work that returns the output, or the gradients of `leaves`."""
    if not backward:
        return torch.no_grad()(lambda: [function()])
    seeds = {}

    def work():
        output = function()
        if not seeds:
            seeds[0] = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        return torch.autograd.grad(output, leaves, seeds[0])

    return work


def assert_same(ours, theirs, backward):
    for got, expected in zip(ours(), theirs(), strict=True):
        # Rounding flips ReLU's gradient for the few sums that are near zero.
        assert (got - expected).norm() <= (1e-2 if backward else 1e-5) * expected.norm()


def describe(batch, shortest, longest):
    sentences = "one sentence" if batch == 1 else f"{batch} sentences"
    return f"{sentences} of {f'{shortest} to ' * (shortest < longest)}{longest} tokens"
