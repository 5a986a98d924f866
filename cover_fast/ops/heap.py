"""Memory that is fresh from the system costs a page fault for every 4 KB, at every update."""

import functools

import torch

_LARGEST_BLOCK = 31 * 2**20  # glibc adapts to none over 32 MB


@functools.cache
def keep_freed_memory() -> None:
    """Has glibc keep up to 62 MB of what an update frees, for the next one.

    It keeps twice the largest block that it has seen freed: see M_MMAP_THRESHOLD in mallopt(3).
    This block is never written, so it takes no memory, and other allocators are left as they were.
    """
    torch.empty(_LARGEST_BLOCK, dtype=torch.uint8, device="cpu")
