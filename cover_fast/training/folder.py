"""The output folder: the best model so far, and under `training/` what resumes the run."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cover_fast import store
from cover_fast.system.files import PARTIAL, StrPath, remove
from cover_fast.training.checkpoint import Checkpoint
from cover_fast.training.config import TrainingConfig

# What a run writes beside `training/` before its first checkpoint.
_PREPARED = set(store.FILES) - {store.WEIGHTS}
# The text of `training/.gitignore`, by which a run also knows the folder for its own.
_MARK = b"# The state of a cover_fast training run\n*\n"
# Safetensors' own temporary files, which runs of checkpoint version 1 left loose in the folder.
_TEMPORARY = re.compile(r"\.tmp[A-Za-z0-9]{6}")


def identity_of(config: TrainingConfig, processes: int) -> dict[str, Any]:
    """Corpora and the model to start from count by their content, so they can be moved."""
    return config.lasting() | {
        "train": [_digest(path) for path in config.train],
        "valid": [_digest(path) for path in config.valid],
        "init_from": config.init_from is not None
        and _digest(Path(config.init_from, store.WEIGHTS)),
        "accumulate times processes": config.accumulate * processes,
    }


def _digest(path: StrPath) -> str:
    if str(path) == "-" or Path(path).is_fifo():
        raise ValueError(f"{path}: a corpus is read more than once, so it cannot be a pipe")
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.work = self.path / "training"
        self.checkpoint = self.work / "checkpoint.safetensors"
        self.corpus, self.curves = self.work / "corpus.ids", self.work / "curves"
        self._lock, self._mark = self.work / "lock", self.work / ".gitignore"

    @contextmanager
    def claim(self, identity: dict[str, Any]) -> Iterator[Checkpoint | None]:
        """Keeps other runs out, and yields the checkpoint to resume, if there is one."""
        if self.path.exists() and not self.checkpoint.exists():
            self._refuse_other_files()
        self.work.mkdir(parents=True, exist_ok=True)
        if not self._is_marked():
            self._mark.write_bytes(_MARK)
        lock = FileLock(self._lock)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(f"{self.path}: another run is training in it now") from None
        try:
            state = None
            if self.checkpoint.exists():
                state = self._matching(Checkpoint.read(self.checkpoint), identity)
            stale = [] if state else [self.corpus, self.curves, *(self.path / x for x in _PREPARED)]
            for path in *stale, *self._unfinished():
                remove(path)
            yield state
        finally:
            lock.release()

    def _is_marked(self) -> bool:
        return self._mark.is_file() and self._mark.read_bytes() == _MARK

    def _unfinished(self) -> list[Path]:
        """What a run leaves that is killed while it writes a file."""
        drafts = {name + PARTIAL for name in (*store.FILES, self.checkpoint.name, self.corpus.name)}
        entries = *self.path.iterdir(), *self.work.iterdir()
        return [x for x in entries if x.name in drafts or _TEMPORARY.fullmatch(x.name)]

    def _refuse_other_files(self) -> None:
        ours: set[Path] = set()
        if self._is_marked():
            ours = {self.work, *self._unfinished(), *(self.path / name for name in _PREPARED)}
        elif self.work.is_dir() and all(
            entry == self._mark and not entry.stat().st_size for entry in self.work.iterdir()
        ):
            ours = {self.work}  # a run was killed before it could write the mark
        for entry in sorted(self.path.iterdir()):
            if entry not in ours:
                raise ValueError(
                    f"{self.path}: holds {entry.name}, and no checkpoint to resume; "
                    "choose a new or empty --output"
                )

    def _matching(self, checkpoint: Checkpoint, identity: dict[str, Any]) -> Checkpoint:
        # Only the stored keys count, so that a later release may add settings.
        for name, stored in checkpoint.identity.items():
            if stored != identity.get(name):
                how = f"whose {name} is {stored}, not {identity.get(name)}"
                how = f"on another {name} corpus" if name in ("train", "valid") else how
                how = "from another start" if name == "init_from" else how
                raise ValueError(
                    f"{self.path}: holds another run, {how}; "
                    "resume it with its own settings, or choose another --output"
                )
        return checkpoint
