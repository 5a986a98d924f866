"""The `cover-fast` command: arguments in, one library call, output out."""

from cover_fast.cli.app import main

__all__ = ["main"]
