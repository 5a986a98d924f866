"""Text files, line by line."""

import io
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import TextIO

from cover_fast.corpus.compression import (
    STANDARD_STREAM,
    create_bytes,
    name_of,
    naming_damage,
    open_bytes,
)
from cover_fast.system.files import StrPath

MAX_LINE_BYTES = 1_000_000
DEFAULT_ENCODING = "utf-8-sig"

_BLOCK = 1 << 20
_XML = re.compile(r"\s*<(\?xml|!DOCTYPE|srcset|refset|tstset|dataset|mteval|tmx|xliff)\b[^\t]*$")
_ODDITIES = {
    "\r": "a lone carriage return is read as a space",
    "\0": "a NUL is read as a space; if the file is UTF-16, pass --encoding utf-16-le",
}

log = logging.getLogger(__name__)


class TextFile:
    """An open file, compressed file or `-`, whose faults are reported by its name and line."""

    def __init__(self, path: StrPath, encoding: str, newline: str | None = "\n") -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise ValueError(f"--encoding {encoding}: no such text encoding") from None
        self._path = path
        self._file = io.TextIOWrapper(open_bytes(path), encoding, newline=newline)

    def parts(self) -> Iterator[str]:
        """All of the text: each line with its ending, or a piece of a line that is too long."""
        number = 1
        try:
            with self._file as file, naming_damage(self._path):
                while part := file.readline(MAX_LINE_BYTES + 2):
                    number += part[-1] == "\n"
                    yield part
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # in bytes that begin in this line
                number += error.object[: error.start].decode(error.encoding, "replace").count("\n")
            raise self._undecodable(f"{name_of(self._path)}, line {number}") from None

    def blocks(self) -> Iterator[str]:
        """What `parts` has not yet read, in pieces whose number does not grow with the lines'."""
        try:
            with naming_damage(self._path):
                while not self._file.closed and (block := self._file.read(_BLOCK)):
                    yield block
        except UnicodeError:
            raise self._undecodable(name_of(self._path)) from None

    def _undecodable(self, where: str) -> ValueError:
        return ValueError(
            f"{where}: not {self._file.encoding.removesuffix('-sig')} text. "
            "Save the file as UTF-8; or, if every input is in one encoding, name that with "
            "--encoding, such as latin-1, utf-16 or utf-16-le"
        )


def read_lines(path: StrPath, encoding: str = DEFAULT_ENCODING) -> Iterator[str]:
    """The lines of a file, a compressed file or `-`, without their endings. Only LF ends a line.

    The file is opened at once, and read as the lines are asked for.
    """
    return as_lines(TextFile(path, encoding).parts(), name_of(path))


def refuse_xml(first_line: str, path: StrPath) -> None:
    if _XML.match(first_line):
        raise ValueError(
            f"{name_of(path)}: is XML. A corpus is read from two files of plain lines, or from "
            "one of TSV, CSV, JSON or TMX, whose name ends in .tmx; extract the text first"
        )


def read_parallel(paths: Sequence[StrPath], encoding: str) -> Iterator[tuple[str, ...]]:
    """The files' lines side by side. Files of unequal length are an error, once one has ended."""
    rows = zip_longest(*[read_lines(path, encoding) for path in paths])
    for count, row in enumerate(rows):
        if None in row:
            counts = [count] * len(paths)
            for rest in chain([row], rows):
                counts = [n + (line is not None) for n, line in zip(counts, rest, strict=True)]
            other = next(i for i, n in enumerate(counts) if n != counts[0])
            raise ValueError(
                f"{name_of(paths[0])} has {counts[0]} lines, "
                f"but {name_of(paths[other])} has {counts[other]}"
            )
        yield row


def as_lines(parts: Iterable[str], name: str) -> Iterator[str]:
    """The lines in what `TextFile.parts` yields."""
    unseen = dict(_ODDITIES)
    for number, line in enumerate(parts, start=1):
        # Where files were joined, a later line may start with a byte order mark.
        line = line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
        if len(line) > MAX_LINE_BYTES // 4:
            check_size(line, f"{name}, line {number}")
        if "\r" in line or "\0" in line:
            for character in [c for c in unseen if c in line]:
                log.warning("%s, line %d: %s", name, number, unseen.pop(character))
        yield line.replace("\r", " ")


def open_output(path: StrPath) -> TextIO:
    """A file, a compressed file or `-`, for UTF-8."""
    # Under an ASCII locale, the bytes of a name on the command line reach us as surrogates.
    errors = "surrogateescape" if str(path) == STANDARD_STREAM else "strict"
    return io.TextIOWrapper(create_bytes(path), "utf-8", errors, newline="\n")


def check_size(text: str, where: str) -> None:
    if len(text) > MAX_LINE_BYTES // 4 and len(text.encode()) > MAX_LINE_BYTES:
        raise ValueError(f"{where}: longer than the limit of 1 MB a line")
