"""Compiles a search of one sentence at the paper's size for an H100, and describes its kernels.

A script, whose argument is a dtype. It prints a line of JSON for each kind of launch that reads
more than 1 MB of weights.
"""

import json
import linecache
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from gpu.offline import compile_launches

from cover_fast import ModelConfig, Seq2Seq
from cover_fast.decoding.pytorch import snapshot
from cover_fast.decoding.pytorch.workspace import Shape, Workspace
from cover_fast.ops import kernels
from cover_fast.ops.triton import conv, step

SERVED = {
    "conv_layer": SimpleNamespace(conv_layer=SimpleNamespace(bare=conv.conv_layer)),
    **dict.fromkeys(["step_linear", "step_lstm", "step_recurrence"], step),
}


def search(dtype):
    """The encoder and a step, on tensors without data, for sources of several lengths."""
    model = Seq2Seq.skeleton(ModelConfig.preset("cover"))
    with mock.patch.object(snapshot, "_is_finite"):
        models = [snapshot.snapshot(model, dtype, "auto", fixed_shapes=True)]
    for length, columns in [(9, 40_000), (25, 2000), (50, 1000), (90, 4000)]:
        shape = Shape(1, length, 5, 21, columns, columns < 40_000, False).bucket(40_000)
        workspace = Workspace(models, shape, "auto")
        workspace.start()
        workspace.step(False)


def weight_loads(ptx):
    """The bytes that each instruction takes at once, for the source lines that load `weights`."""
    files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]+)"', ptx))
    sizes, source, is_inline = set(), "", False
    for line in ptx.splitlines():
        if line.endswith(" inline asm"):  # where line numbers count the assembly's own lines
            is_inline = "begin" in line
        elif not is_inline and (place := re.search(r"\.loc\s+(\d+) (\d+)", line)):
            source = linecache.getline(files[place[1]], int(place[2]))
        elif "weights = tl.load(" not in source:
            continue
        elif load := re.search(r"ld\.global\S*?(?:\.v(\d))?\.[bfu](\d+) ", line):
            sizes.add(int(load[1] or 1) * int(load[2]) // 8)
        elif copy := re.search(r"cp\.async\.c[ag]\.shared\.global.*?\], (0x\w+|\d+)", line):
            sizes.add(int(copy[1], 0))
    return sorted(sizes)


def resources(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return {name.lower(): int(size) for name, size in re.findall(r"(STACK|LOCAL):(\d+)", usage)}


def reads_many_weights(launch):
    tensors = [x for x in launch.arguments if isinstance(x, torch.Tensor)]
    is_product = launch.binary.name != "_add_parts"
    return is_product and any(x.nbytes > 10**6 for x in tensors)


if __name__ == "__main__":
    launches = compile_launches(90)
    with mock.patch.object(kernels, "choose", lambda op, *_, **__: SERVED.get(op)), torch.no_grad():
        search(getattr(torch, sys.argv[1]))
    kinds = {(x.binary, x.blocks): None for x in launches if reads_many_weights(x)}
    for binary, blocks in kinds:
        ptx = binary.asm["ptx"]
        facts = {"name": binary.name, "blocks": blocks, "weight_loads": weight_loads(ptx)}
        facts |= {"shared": binary.metadata.shared, "tensor_cores": "mma." in ptx}
        print(json.dumps(facts | resources(binary)))
