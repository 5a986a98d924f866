"""Text files, line by line."""

import gzip
import io
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from cover_fast.files import StrPath

MAX_LINE_BYTES = 1_000_000
DEFAULT_ENCODING = "utf-8-sig"
STANDARD_STREAM = "-"

_ODDITIES = {
    "\r": "a lone carriage return is read as a space",
    "\0": "a NUL is read as a space; if the file is UTF-16, pass --encoding utf-16-le",
}

log = logging.getLogger(__name__)


def name_of(path: StrPath) -> str:
    return "standard input" if str(path) == STANDARD_STREAM else str(path)


def read_lines(path: StrPath, encoding: str = DEFAULT_ENCODING) -> Iterator[str]:
    """The lines of a file, a `.gz` file or `-`, without their endings. Only LF ends a line.

    The file is opened at once, and read as the lines are asked for.
    """
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding}: no such text encoding") from None
    return _lines(_open(path, "r", encoding), name_of(path), encoding.removesuffix("-sig"))


def open_output(path: StrPath) -> TextIO:
    """A file, a `.gz` file or `-`, for UTF-8."""
    return _open(path, "w", "utf-8")


def _open(path: StrPath, mode: str, encoding: str) -> TextIO:
    file: object
    # Under an ASCII locale, the bytes of a name on the command line reach us as surrogates.
    errors = "surrogateescape" if mode == "w" else "strict"
    if str(path) == STANDARD_STREAM:
        file = open(int(mode == "w"), mode, -1, encoding, errors, "\n", closefd=False)  # noqa: SIM115
    elif Path(path).suffix.lower() == ".gz":
        file = gzip.open(path, f"{mode}t", encoding=encoding, newline="\n")  # noqa: SIM115
    else:
        file = Path(path).open(mode, encoding=encoding, newline="\n")  # noqa: SIM115
    assert isinstance(file, io.TextIOWrapper)
    return file


def _lines(file: TextIO, name: str, encoding: str) -> Iterator[str]:
    number, unseen = 0, dict(_ODDITIES)
    try:
        with file:
            while line := file.readline(MAX_LINE_BYTES + 2):
                number += 1
                line = line.removesuffix("\n").removesuffix("\r")
                check_size(line, f"{name}, line {number}")
                for character in [c for c in unseen if c in line]:
                    log.warning("%s, line %d: %s", name, number, unseen.pop(character))
                yield line.replace("\r", " ")
    except UnicodeError:
        raise ValueError(
            f"{name}: not {encoding} text. Convert it; or, if every input is in one encoding, "
            "name that with --encoding, such as latin-1, utf-16 or utf-16-le"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name}: truncated or not a gzip file ({error})") from None


def check_size(text: str, where: str) -> None:
    if len(text) > MAX_LINE_BYTES // 4 and len(text.encode()) > MAX_LINE_BYTES:
        raise ValueError(f"{where}: longer than the limit of 1 MB a line")
