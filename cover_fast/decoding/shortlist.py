"""Shortlists that the first release pickled name their class by this module."""

from cover_fast.store.shortlist import Shortlist

__all__ = ["Shortlist"]
