"""The peak memory of preparing a corpus of WMT15's size and taking the first updates on it.

    python benchmarks/large_corpus.py [PAIRS]

It takes minutes and 2 GB of disk, so it is not part of `pytest benchmarks/`.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_WORDS, _CHUNK = 500_000, 20_000


def write_side(path: Path, lines: int, seed: int) -> None:
    """Made-up words, as frequent as Zipf's law says, 5 to 45 to a line."""
    chance = np.random.default_rng(seed)
    letters = chance.integers(ord("a"), ord("z") + 1, (_WORDS, 12), np.uint8)
    words = [bytes(row[: 2 + len(str(rank)) + rank % 3]) for rank, row in enumerate(letters)]
    with path.open("wb") as file:
        for first in range(0, lines, _CHUNK):
            ranks = (_WORDS ** chance.random((min(_CHUNK, lines - first), 45))).astype(int)
            for row, length in zip(ranks.tolist(), chance.integers(5, 46, _CHUNK), strict=False):
                file.write(b" ".join([words[rank] for rank in row[:length]]) + b"\n")


def main(pairs: int = 4_200_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        names = ["train.src", "train.tgt", "valid.src", "valid.tgt"]
        for seed, name in enumerate(names):
            write_side(Path(folder, name), pairs if seed < 2 else 100, seed % 2)
        command = [sys.executable, "-m", "cover_fast", "train", "--output", "model"]
        command += ["--train", *names[:2], "--valid", *names[2:], "--max-steps", "5"]
        started = time.monotonic()
        subprocess.run(command, cwd=folder, check=True)
    kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"{pairs:,} pairs: {kilobytes * 1024 / 1e9:.2f} GB in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
