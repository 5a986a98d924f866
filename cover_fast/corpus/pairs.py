"""Sentence pairs: two parallel files, or one file of TSV, CSV, JSON or TMX."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cover_fast.corpus.columns import Pair, Reading, shortened
from cover_fast.corpus.compression import inner_name
from cover_fast.corpus.lines import DEFAULT_ENCODING, name_of, read_parallel, refuse_xml
from cover_fast.corpus.records import read_json
from cover_fast.corpus.tables import read_csv, read_tsv
from cover_fast.corpus.tmx import read_tmx
from cover_fast.system.files import StrPath

# By the suffix of the file's name. A file with any other is read as TSV.
_READERS = {".tsv": read_tsv, ".csv": read_csv, ".tmx": read_tmx}
_READERS |= dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json)

log = logging.getLogger(__name__)


def is_table(path: StrPath) -> bool:
    """Whether its name says that the file holds both sides."""
    return inner_name(path).suffix.lower() in _READERS


class _Start(NamedTuple):
    pair: Pair | None
    names: Sequence[str] | None
    direction: str


@dataclass(frozen=True)
class Corpus:
    """Iterates over pairs, in which a side that is missing is blank.

    `languages` picks two columns of a single file, by name or by number from 1, the source first.
    """

    paths: Sequence[StrPath]
    encoding: str = DEFAULT_ENCODING
    languages: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if len(self.paths) not in (1, 2):
            raise ValueError(
                "a corpus is two parallel files, or one file of TSV, CSV, JSON or TMX; "
                f"got {len(self.paths)} files"
            )
        if self.languages is not None and not len(set(self.languages)) == len(self.languages) == 2:
            raise ValueError(f"--languages must be a source and a target, got {self.languages}")

    def __str__(self) -> str:
        return " and ".join(map(name_of, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        return self._read().pairs

    @property
    def direction(self) -> str:
        """Such as "en to de". Blank where the sides are simply the first and the second."""
        return self._start.direction

    def named_like(self, other: "Corpus") -> Sequence[str] | None:
        """What `other` calls its source and its target, if this file has sides of those names."""
        ours, theirs = self._start.names, other._start.names
        return theirs if ours and theirs and set(ours) == set(theirs) else None

    def first_pair(self) -> str:
        """For the user to see that the corpus is read as it was meant."""
        pair = self._start.pair
        return " -> ".join(repr(shortened(side, 200)) for side in pair) if pair else "none"

    @cached_property
    def _start(self) -> _Start:
        pairs, names, direction = self._read()
        first = next((pair for pair in pairs if all(map(str.strip, pair))), None)
        return _Start(first, names, direction)

    def _read(self) -> Reading:
        if len(self.paths) == 1:
            reader = _READERS.get(inner_name(self.paths[0]).suffix.lower(), read_tsv)
            return reader(self.paths[0], self.encoding, self.languages)
        if all(map(is_table, self.paths)):
            log.warning("%s are read as plain lines of source and of target, not as tables", self)
        return Reading(self._parallel_pairs())

    def _parallel_pairs(self) -> Iterator[Pair]:
        for number, row in enumerate(read_parallel(self.paths, self.encoding)):
            if number == 0:
                for line, path in zip(row, self.paths, strict=True):
                    refuse_xml(line, path)
            yield row[0], row[1]
