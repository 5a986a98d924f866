"""What a user could run a recurrent layer and its convolutions on instead.

Each peer comes in all the settings that could be its best, and a trial picks one.
"""

import copy
import itertools
import time

import stock
import torch
import torch.nn.functional as F
from torch import nn


class Plain(nn.Module):
    """The layer in torch's own modules. With `as_products`, a convolution is an `nn.Linear` on its
    windows, which is the form that both peers can run quickly in int8."""

    def __init__(self, layer, as_products=False):
        super().__init__()
        self.lstm, self.as_products = stock.plain_lstm(layer), as_products
        convs = getattr(layer, "convs", [])
        self.convs = nn.ModuleList(map(_as_product if as_products else copy.deepcopy, convs))

    def forward(self, x):
        x, _ = self.lstm(x)
        if not self.convs:
            return x
        if self.as_products:
            for linear in self.convs:
                padded = F.pad(x, (0, 0, 1, 1))
                x = x + linear(torch.cat([padded[:, :-2], x, padded[:, 2:]], 2)).relu()
            return x
        x = x.transpose(1, 2)
        for conv in self.convs:
            x = x + conv(x).relu()
        return x.transpose(1, 2)


def _as_product(conv):
    linear = nn.Linear(3 * conv.in_channels, conv.out_channels)
    linear.load_state_dict({"weight": conv.weight.transpose(1, 2).flatten(1), "bias": conv.bias})
    return linear


def forms(layer):
    return [Plain(layer, form).eval() for form in (False, True)[: 1 + hasattr(layer, "convs")]]


def in_torch(models, inputs):
    return [lambda model=model: model(*inputs) for model in models]


def in_torch_int8(models, inputs):
    return in_torch(map(torch.ao.quantization.quantize_dynamic, models), inputs)


def in_onnx_runtime(models, inputs, folder, int8=False):
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    counts, path = {1, torch.get_num_threads()}, str(folder / "layer.onnx")
    feed = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    for model, threads in itertools.product(models, counts):
        torch.onnx.export(model, inputs, path, input_names=list(feed), dynamo=False)
        if int8:
            # Without VNNI, its sums saturate unless the weights have 7 bits. That costs no time.
            kinds = ["LSTM", "MatMul"]
            quantize_dynamic(
                path, path, op_types_to_quantize=kinds, per_channel=True, reduce_range=True
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Or its idle threads would slow the next contestant.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        yield lambda s=session: torch.from_numpy(s.run(None, feed)[0])


def works(models, inputs, folder):
    """Each peer at its best. ONNX Runtime and torch's int8 need a folder for their files."""
    settings = {"stock": in_torch(models, inputs)}
    if folder:
        settings["ORT"] = in_onnx_runtime(models, inputs, folder)
        settings["torch int8"] = in_torch_int8(models, inputs)
        settings["ORT int8"] = in_onnx_runtime(models, inputs, folder, int8=True)
    found = {name: fastest(each) for name, each in settings.items()}
    expected = found["stock"]()
    for name, work in found.items():
        error = (work() - expected).norm() / expected.norm()
        assert error < (0.2 if "int8" in name else 1e-4), f"{name} is off by {error:.2g}"
    return found


def fastest(works):
    def least_time(work):
        times, end = [], time.perf_counter() + 0.1
        while len(times) < 2 or time.perf_counter() < end:
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
        return min(times)

    return min(works, key=least_time)
