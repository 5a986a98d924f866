"""Layers for inference on the CPU, whose weights are packed once."""
