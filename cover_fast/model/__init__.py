"""The layers and the translation model, in plain PyTorch over `cover_fast.ops`."""
