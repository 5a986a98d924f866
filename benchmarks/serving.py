"""Runs the example server on the loopback address, for its benchmark and its tests."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

SERVER = Path(__file__).parents[1] / "examples/server.py"


@contextmanager
def serving(*arguments):
    """Yields the port on which `python ARGUMENTS` listens. Its log must show no crash."""
    command = [sys.executable, *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr)
            yield int(next(filter(None, addresses))[1])
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()
