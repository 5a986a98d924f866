import logging
from typing import NamedTuple

import pytest

from cover_fast.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def fails_with(self, *parts):
        """One line that names the cause, and a status that is not zero."""
        last = self.err.splitlines()[-1] if self.err else ""
        assert self.status != 0
        assert last.startswith("error: ")
        return all(str(part) in last for part in parts)


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("cover_fast"), "handlers", [])

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return Result(stop.value.code or 0, *capfd.readouterr())

    return call
