"""Scores, significance and attention maps."""
