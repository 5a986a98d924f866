"""Stands in for `cover_fast._cuda`: importing it registers the CUDA ops, for CPU tensors."""

import ctypes
import os

import torch
from gpu import emulation

_path = os.environ.get("EMULATED_LIBRARY") or emulation.library(emulation.sources())
torch.ops.load_library(_path)
launch_count = ctypes.CDLL(_path).launch_count
