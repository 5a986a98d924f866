"""Models that were pickled under the first release name their config by this module."""

from cover_fast.config import ModelConfig

__all__ = ["ModelConfig"]
