"""What holds for both ops alike: higher derivatives, transforms, autocast and repeatability."""

import pytest
import torch
from ops.harness import KernelLog, assert_close, differentiate
from torch.autograd import forward_ad

from cover_fast import ops, use_backend


def convolve(target, size):
    batch, steps, channels = 2 * size, 4 * size, 6 * size
    inputs = [
        target.randn(batch, steps, channels),
        target.randn(channels, channels, 3, scale=0.5 * channels**-0.5),
        target.randn(channels),
    ]
    lengths = [steps, 2] * size
    # One weight serves twice, and the second layer's input is computed from it.
    return lambda x, w, b: ops.conv_stack(x, [w, w], [b, b], lengths, activation="tanh"), inputs


def attend(target, size):
    batch, steps, width = 2 * size, 4 * size, 6 * size
    inputs = [target.randn(batch, 3, width), target.randn(batch, steps, width), target.randn(width)]
    mask = torch.arange(batch * steps, device=target.device).view(batch, steps) % 5 > 0
    # The keys are computed from the values.
    return lambda q, m, v: torch.cat(ops.additive_attention(q, m / 2, m, v, mask), 2), inputs


each_op = pytest.mark.parametrize("op", [convolve, attend])


def assert_same_as_reference(derive, function, inputs):
    with use_backend("reference"):
        expected = derive(function, [x.double() for x in inputs])
    assert_close(derive(function, inputs), expected)


@each_op
def test_backward_twice_writes_to_no_input(library, op):
    function, inputs = op(library, 1)
    y = function(*(x.requires_grad_() for x in inputs))
    grad = torch.randn_like(y)
    copies = [x.detach().clone() for x in (*inputs, y, grad)]
    first, second = (torch.autograd.grad(y, inputs, grad, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert all(map(torch.equal, copies, (*inputs, y, grad)))


@each_op
def test_gradient_of_a_gradient(library, op):
    def penalty_gradient(function, inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        grads = torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)

    assert_same_as_reference(penalty_gradient, *op(library, 1))


def func_grad(function, inputs):
    return torch.func.grad(lambda *x: function(*x).square().sum(), (0, 1, 2))(*inputs)


def func_jvp(function, inputs):
    return torch.func.jvp(function, tuple(inputs), tuple(x.cos() for x in inputs))


def func_vmap(function, inputs):
    return torch.func.vmap(function)(*(torch.stack([x, -x]) for x in inputs))


def dual_numbers(function, inputs):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(*(forward_ad.make_dual(x, x.cos()) for x in inputs)))


def batched_gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    grads = torch.stack([y.detach().cos(), y.detach().sin()])
    return torch.autograd.grad(y, inputs, grads, is_grads_batched=True)


@each_op
@pytest.mark.parametrize(
    "derive", [func_grad, func_jvp, func_vmap, dual_numbers, batched_gradients]
)
def test_transforms(library, op, derive):
    assert_same_as_reference(derive, *op(library, 1))


@each_op
def test_autocast_forward_and_backward_outside_it(target, op):
    function, inputs = op(target, 1)

    def narrowed(*inputs):
        with torch.autocast(target.device, torch.bfloat16):
            return function(*inputs)

    y, *grads = differentiate(narrowed, inputs)
    assert {grad.dtype for grad in grads} == {torch.float32}
    assert_close([y, *grads], differentiate(function, inputs), 2e-2)


@each_op
def test_backward_inside_autocast_keeps_the_dtype_of_its_forward_pass(library, op):
    function, inputs = op(library, 1)
    y = function(*(x.requires_grad_() for x in inputs)).square().sum()
    expected = torch.autograd.grad(y, inputs, retain_graph=True)
    with torch.autocast(library.device, torch.bfloat16):
        assert all(map(torch.equal, torch.autograd.grad(y, inputs), expected))


@each_op
def test_a_backward_pass_follows_its_forward_pass(library, op):
    function, inputs = op(library, 1)
    y = function(*(x.requires_grad_() for x in inputs))
    with use_backend("reference"), KernelLog() as log:
        y.sum().backward()
    assert [name.startswith(library.library) for name in log.seen] == [True]


@each_op
@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.sweep
def test_repeats_are_bit_equal(library, op, threads):
    function, inputs = op(library, 1 if library.simulated else 12)
    with use_backend("reference"):
        expected = differentiate(function, [x.double() for x in inputs])
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(True)  # which also fills new tensors with NaN
    try:
        first, second = (differentiate(function, inputs) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_num_threads(previous)
    assert all(map(torch.equal, first, second))
    assert_close(first, expected)
