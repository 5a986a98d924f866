"""Handling sentences: where they end, what in them must be kept, and their tokens."""
