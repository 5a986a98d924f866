"""The kernels as `torch.ops` shows them, without the checks of the public functions."""

import pytest
import torch

REFUSAL = ValueError, RuntimeError  # which of them depends on torch's version

OPS = [
    "conv_layer",
    "conv_layer_backward",
    "additive_attention",
    "additive_attention_backward",
    "additive_scores",
    "additive_scores_backward",
]


def arguments(target, op):
    """Good arguments for `op`, by name."""
    shapes = {
        **dict.fromkeys(["x", "grad_y", "slope"], (2, 4, 6)),
        **dict.fromkeys(["weights", "grad_weights", "grad_scores"], (2, 3, 4)),
        **{"weight": (6, 6, 3), "bias": (6,), "query": (2, 3, 5), "keys": (2, 4, 5)},
        **{"values": (2, 4, 7), "v": (5,), "grad_context": (2, 3, 7)},
    }
    known = {name: target.randn(*shape) for name, shape in shapes.items()}
    known["lengths"] = torch.tensor([4, 2], device=target.device)
    known["mask"] = torch.arange(4, device=target.device) < known["lengths"][:, None]
    known |= {"activation": 1, "keep_slope": True, "query_only": False, "causal": True}
    schema = getattr(target.ops, op).default._schema
    return {argument.name: known[argument.name] for argument in schema.arguments}


@pytest.mark.parametrize("op", OPS)
def test_every_library_has_the_same_schema(library, op):
    ours, cpus = (getattr(x, op).default._schema for x in (library.ops, torch.ops.cover_fast_cpu))
    assert str(ours).partition("::")[2] == str(cpus).partition("::")[2]


@pytest.mark.parametrize("op", OPS)
def test_every_wrong_tensor_is_refused(library, op):
    good, kernel = arguments(library, op), getattr(library.ops, op)
    for name, x in good.items():
        if isinstance(x, torch.Tensor):
            for wrong in (x[None], x.double()):
                with pytest.raises(REFUSAL, match=rf"\b{name} must .* got"):
                    kernel(**good | {name: wrong})
            with pytest.raises(REFUSAL, match=r"must have shape \[.*\], got \[.*\]"):
                kernel(**good | {name: x[1:]})


@pytest.mark.parametrize("op", OPS)
def test_a_tensor_on_another_device_is_refused(library, op):
    good, kernel = arguments(library, op), getattr(library.ops, op)
    others = ["meta", "cpu"] if library.device == "cuda" else ["meta"]
    for name, x in good.items():
        for other in others if isinstance(x, torch.Tensor) else []:
            with pytest.raises(REFUSAL, match=r"must be on "):
                kernel(**good | {name: x.to(other)})


def test_an_even_kernel_or_an_unknown_activation_is_refused(library):
    good = arguments(library, "conv_layer")
    with pytest.raises(REFUSAL, match="weight must have an odd kernel size, got 2"):
        library.ops.conv_layer(**good | {"weight": good["weight"][..., :2]})
    with pytest.raises(REFUSAL, match=r"activation must be 0 for relu.* got 3"):
        library.ops.conv_layer(**good | {"activation": 3})


@pytest.mark.parametrize("op", OPS[:2])
def test_a_convolution_is_centred_unless_it_is_told_otherwise(library, op):
    *inputs, _ = arguments(library, op).values()
    kernel = getattr(library.ops, op)
    assert torch.equal(kernel(*inputs)[0], kernel(*inputs, False)[0])
    assert not torch.equal(kernel(*inputs)[0], kernel(*inputs, True)[0])


@pytest.mark.parametrize("op", OPS[:2])
@pytest.mark.parametrize("lengths", [[-1, 2], [3, 5], [2**40, -(2**40)]], ids=str)
def test_lengths_out_of_range_are_refused_on_the_cpu_and_clamped_on_a_gpu(library, op, lengths):
    good, kernel = arguments(library, op), getattr(library.ops, op)
    lengths = torch.tensor(lengths, device=library.device)
    if library.library == "cpu":
        with pytest.raises(REFUSAL, match="lengths must be between 0 and 4, got"):
            kernel(**good | {"lengths": lengths})
    else:
        actual, expected = (kernel(**good | {"lengths": n}) for n in (lengths, lengths.clamp(0, 4)))
        assert torch.equal(actual[0], expected[0])


@pytest.mark.parametrize("op", OPS)
@pytest.mark.slow
def test_opcheck(library, op):
    inputs = list(arguments(library, op).values())
    if not op.endswith("backward"):
        for x in inputs[:3]:
            x.requires_grad_()
    results = torch.library.opcheck(getattr(library.ops, op).default, inputs)
    assert set(results.values()) == {"SUCCESS"}


def test_opcheck_of_the_range_check():
    results = torch.library.opcheck(torch.ops.cover_fast.lengths_within, [torch.tensor([1, 3]), 3])
    assert set(results.values()) == {"SUCCESS"}


def test_no_op_takes_a_string(library):
    """Torch's stable ABI leaks every one."""
    ours = [x for x in torch._C._jit_get_all_schemas() if x.name.startswith("cover_fast")]
    assert any(x.name.startswith(f"cover_fast_{library.library}::") for x in ours)
    assert not [x for x in ours if any("str" in str(argument.type) for argument in x.arguments)]
