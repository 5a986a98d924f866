"""What the first release pickled names its classes by this module."""

from cover_fast.translation.result import Translation
from cover_fast.translation.translator import Translator

__all__ = ["Translation", "Translator"]
