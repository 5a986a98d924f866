"""Translates a corpus of many files on Dask. docs/deploying.md says what it guarantees.

pip install distributed
python examples/cluster.py corpus/*.en --output translated --workers 4
"""

import argparse
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from distributed import Client, Future, KilledWorker

from cover_fast import Translator
from cover_fast.corpus.compression import inner_name
from cover_fast.corpus.lines import DEFAULT_ENCODING, read_lines

# On their way at once: enough that no worker waits, and few enough that memory stays flat.
CHUNKS_PER_WORKER = 3
DRAFT = ".partial"  # in the output folder, for the file that is being written


class Chunk(NamedTuple):
    path: Path
    first_line: int
    lines: list[str]


def chunks_of(path: Path, size: int, encoding: str) -> Iterator[Chunk]:
    """The last one is short, and may be empty. Files are read as the command line reads them."""
    lines, first_line, is_full = read_lines(path, encoding), 1, True
    while is_full:
        chunk = Chunk(path, first_line, list(islice(lines, size)))
        yield chunk
        first_line, is_full = first_line + size, len(chunk.lines) == size


def translate(translator: Translator, chunk: Chunk) -> list[str]:
    """A translator travels as the name of its folder, and each worker loads that only once."""
    try:
        return translator.translate(chunk.lines, first_line=chunk.first_line)
    except ValueError as error:
        raise ValueError(f"{chunk.path}: {error}") from None


def in_order(
    client: Client, translator: Translator, chunks: Iterable[Chunk]
) -> Iterator[tuple[Path, list[str]]]:
    """While a future is held, Dask computes it again if its worker dies."""
    pending: deque[tuple[Path, Future[list[str]]]] = deque()
    for chunk in chunks:
        pending.append((chunk.path, client.submit(translate, translator, chunk, pure=False)))
        while len(pending) > CHUNKS_PER_WORKER * max(sum(client.nthreads().values()), 1):
            path, future = pending.popleft()
            yield path, future.result()
    while pending:
        path, future = pending.popleft()
        yield path, future.result()


def translate_files(
    client: Client,
    translator: Translator,
    paths: list[Path],
    output: Path,
    chunk_size: int,
    encoding: str = DEFAULT_ENCODING,
) -> None:
    """A file gets its name in `output` only when it is whole."""
    output.mkdir(parents=True, exist_ok=True)
    chunks = (chunk for path in paths for chunk in chunks_of(path, chunk_size, encoding))
    for path, results in groupby(in_order(client, translator, chunks), key=lambda x: x[0]):
        draft = output / DRAFT
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{line}\n" for _, lines in results for line in lines)
        draft.replace(output / path.name)
        print(f"{path}: done", file=sys.stderr)


def still_to_do(paths: list[Path], output: Path) -> list[Path]:
    if len({path.name for path in paths}) < len(paths):
        raise ValueError("two files have the same name, which their translations would share")
    for path in paths:
        if not path.is_file():
            raise ValueError(f"{path}: no such file")
        if path.name == DRAFT:
            raise ValueError(f"{path}: its translation would have the name of a draft; rename it")
        if inner_name(path).name != path.name:
            raise ValueError(f"{path}: is compressed, and not plain text; unpack it first")
        if path.parent.resolve() == output.resolve():
            raise ValueError(f"{path}: is in the output folder; choose another --output")
    left = [path for path in paths if not (output / path.name).exists()]
    if len(left) < len(paths):
        print(f"{output} already has {len(paths) - len(left)} of the files", file=sys.stderr)
    return left


def connect(scheduler: str | None, workers: int | None) -> Client:
    if scheduler is not None:
        return Client(scheduler)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=workers, threads_per_worker=1, **local)


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate many files on Dask.")
    parser.add_argument("files", nargs="+", type=Path, help="plain text")
    parser.add_argument("--encoding", default=DEFAULT_ENCODING, help="the files' encoding")
    parser.add_argument("--output", type=Path, required=True, help="a folder for the translations")
    parser.add_argument("--model", help="a model folder; by default the bundled en-de model")
    parser.add_argument("--fast", action="store_true", help="as for `cover-fast translate`")
    parser.add_argument("--scheduler", help="a cluster's address; by default one is started here")
    parser.add_argument("--workers", type=int, help="how many to start here; by default one a core")
    parser.add_argument("--chunk-size", type=int, default=1000, help="the lines of one task")
    flags = parser.parse_args()
    if flags.chunk_size < 1 or (flags.workers is not None and flags.workers < 1):
        parser.error("--chunk-size and --workers must be at least 1")
    try:
        paths = still_to_do(flags.files, flags.output)
        translator = Translator.load(flags.model, fast=flags.fast, threads=1)
        with connect(flags.scheduler, flags.workers) as client:
            translate_files(
                client, translator, paths, flags.output, flags.chunk_size, flags.encoding
            )
    except (OSError, ValueError, KilledWorker) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
