"""Decoding in PyTorch: on a GPU, and as the reference for the native engine.

A search has three parts. The `decoder` turns states and tokens into scores, the `rules` say which
tokens are barred, and the `beam` keeps the books. `search` joins them into one step, which a GPU
replays from a CUDA graph and a CPU simply calls.
"""
