"""A GPU's convolution sums in float32, and follows torch's TF32 setting for convolutions alone."""

from unittest import mock

import pytest
import torch
from ops.harness import HAS_GPU, REFERENCE, Target, differentiate

from cover_fast import ops

HAS_SPLIT_TF32 = not HAS_GPU or (
    torch.cuda.get_device_capability() >= (8, 0) and torch.version.cuda
)


def convolve(target):
    inputs = target.randn(1, 3, 4), target.randn(4, 4, 3), target.randn(4)
    differentiate(lambda x, weight, bias: ops.conv_stack(x, [weight], [bias]), inputs)


def test_in_float32_the_cuda_kernel_leaves_its_products_to_torchs_convolution():
    """A matrix product of torch's would follow the setting for those."""
    with Target("cuda", REFERENCE.device).active() as target:
        convolve(target)  # its self-test
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            convolve(target)
    names = [event.name for event in profile.events()]
    assert (names.count("aten::conv1d"), names.count("aten::matmul")) == (3, 0)


@pytest.mark.parametrize("allowed", [False, True])
def test_the_triton_kernel_follows_the_same_setting(allowed, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    with Target("triton", REFERENCE.device).active() as target:
        from cover_fast.ops.triton.common import Placement

        torch.set_float32_matmul_precision("highest" if allowed else "high")
        with (
            torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed),
            mock.patch.object(
                Placement, "launch", autospec=True, side_effect=Placement.launch
            ) as launch,
        ):
            convolve(target)
    precisions = {call.kwargs.get("PRECISION") for call in launch.call_args_list} - {None}
    assert precisions == {"tf32" if allowed else "tf32x3" if HAS_SPLIT_TF32 else "ieee"}


@pytest.mark.parametrize("library", ["triton", "cuda"])
def test_a_16_bit_sum_is_not_rounded_before_its_bias_is_added(library):
    with Target(library, REFERENCE.device, torch.bfloat16).active() as target:
        x, weight = torch.tensor([[[0.0, 256, 1]]]), torch.ones(3, 3, 1)  # bfloat16 has no 257
        inputs = (t.to(target.device, target.dtype) for t in (x, weight, torch.full((3,), -256.0)))
        assert target.ops.conv_layer(*inputs, None, 0, False)[0][0, 0, 0] == 1


def long_sums(training, allow_tf32):
    """The relative errors of Triton's convolution, on sums of 600 positive terms."""
    x, weight = torch.rand(1, 8, 200) + 1, torch.rand(200, 200, 3) + 1
    bias = torch.zeros(200)
    exact = ops.conv_stack(x.double(), [weight.double()], [bias.double()], backend="reference")
    with (
        Target("triton", REFERENCE.device).active() as target,
        torch.backends.cudnn.flags(enabled=True, allow_tf32=allow_tf32),
    ):
        inputs = (t.to(target.device) for t in (x, weight, bias))
        y, _ = target.ops.conv_layer(*inputs, None, 0, training)
    return y.cpu() / exact - 1


@pytest.mark.parametrize("training", [False, True])
def test_tf32_rounds_its_operands_so_sums_do_not_shrink(training):
    errors = long_sums(training, allow_tf32=True)
    assert errors.mean().abs() < 2e-5  # truncation gives -7e-4
    assert HAS_GPU or errors.abs().max() > 1e-5  # the simulation does round


@pytest.mark.parametrize("training", [False, True])
def test_without_tf32_a_product_keeps_float32s_accuracy(training):
    assert long_sums(training, allow_tf32=False).abs().max() < 1e-6


@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, -1], ids=hex)
def test_rounding_to_tf32_keeps_every_nan(bits):
    with (
        Target("triton", REFERENCE.device).active() as target,
        torch.backends.cudnn.flags(enabled=True, allow_tf32=True),
    ):
        weight = torch.full((4, 4, 1), bits, dtype=torch.int32).view(torch.float32)
        inputs = target.randn(1, 2, 4), weight.to(target.device), target.randn(4)
        assert target.ops.conv_layer(*inputs, None, 1, False)[0].isnan().all()
