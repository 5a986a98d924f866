"""Scores, significance, attention maps and the paper's table."""
