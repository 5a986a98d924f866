"""Stands in for `cover_fast._cuda`: importing it registers the CUDA ops, for CPU tensors."""

import os

import torch
from gpu import emulation

torch.ops.load_library(os.environ.get("EMULATED_LIBRARY") or emulation.library(emulation.sources()))
