"""Decoding in PyTorch: on a GPU, and as the reference for the native engine."""
