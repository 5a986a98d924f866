"""Compressed files, known by their names, as streams of bytes."""

import importlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING

from cover_fast.corpus.streams import Streams
from cover_fast.system.files import StrPath

if TYPE_CHECKING:
    from zipfile import ZipFile

STANDARD_STREAM = "-"

_MODULES = {".gz": "gzip", ".xz": "lzma", ".bz2": "bz2"}  # imported when a file needs one
_DECOMPRESSORS = {".xz": "LZMADecompressor", ".bz2": "BZ2Decompressor"}
_ADVICE = {
    suffix: advice
    for advice, suffixes in {
        "an archive; unpack it first": ".7z .bz2 .gz .lz4 .rar .tar .tgz .xz .zip .zst",
        "a spreadsheet; save it as CSV in UTF-8": ".numbers .ods .xls .xlsx",
        "a binary table; export it as CSV or JSON Lines": ".arrow .feather .parquet",
        "a document; save it as plain text in UTF-8": ".doc .docx .odt .pdf",
    }.items()
    for suffix in suffixes.split()
}


def name_of(path: StrPath) -> str:
    return "standard input" if str(path) == STANDARD_STREAM else str(path)


def inner_name(path: StrPath) -> PurePath:
    """The name that the file has once it is unpacked."""
    if _suffix(path) == ".zip":
        with _archive(path) as (_, member):
            return PurePath(PurePath(member).name)
    return PurePath(PurePath(path).stem if _suffix(path) in _MODULES else PurePath(path).name)


def open_bytes(path: StrPath) -> IO[bytes]:
    """A file, a compressed file, a `.zip` of one file, or `-`, for reading."""
    if str(path) == STANDARD_STREAM:
        return open(0, "rb", closefd=False)
    if advice := _ADVICE.get(_suffix(inner_name(path))):
        raise ValueError(f"{path}: is {advice}")
    if _suffix(path) == ".zip":
        with _archive(path) as (archive, member):
            return archive.open(member)  # which keeps the archive open for as long as it needs it
    if name := _DECOMPRESSORS.get(_suffix(path)):
        decompressor = getattr(importlib.import_module(_MODULES[_suffix(path)]), name)
        return io.BufferedReader(Streams(Path(path).open("rb"), decompressor))
    return _open(path, "rb")


def create_bytes(path: StrPath) -> IO[bytes]:
    """A file, a compressed file or `-`, for writing."""
    if str(path) == STANDARD_STREAM:
        return open(1, "wb", closefd=False)
    if _suffix(path) == ".zip":
        raise ValueError(f"{path}: a .zip cannot be written; use .gz, .xz or .bz2")
    return _open(path, "wb")


@contextmanager
def naming_damage(path: StrPath) -> Iterator[None]:
    """Turns a decompressor's errors, which do not name the file, into one that does."""
    try:
        yield
    except Exception as error:  # each has errors of its own
        is_packed = _suffix(path) in (".zip", *_MODULES)
        if (
            not is_packed
            or isinstance(error, ValueError | MemoryError)
            or getattr(error, "errno", None)
        ):
            raise
        cause = f"damaged, truncated or not a {_suffix(path)} file"
        raise ValueError(f"{path}: {cause} ({error})") from None


def _suffix(path: StrPath) -> str:
    return PurePath(path).suffix.lower()


def _open(path: StrPath, mode: str) -> IO[bytes]:
    module = _MODULES.get(_suffix(path))
    return importlib.import_module(module).open(path, mode) if module else Path(path).open(mode)


@contextmanager
def _archive(path: StrPath) -> Iterator[tuple["ZipFile", str]]:
    """The archive and its one file. Folders, and the hidden files that macOS adds, do not count."""
    from zipfile import ZipFile

    with naming_damage(path), ZipFile(path) as archive:
        files = (x.filename for x in archive.infolist() if not x.is_dir())
        members = [name for name in files if not PurePath(name).name.startswith(".")]
        if len(members) != 1:
            some = "".join(f", {name}" for name in members[:5]).replace(",", ":", 1)
            raise ValueError(f"{path}: holds {len(members)} files{some}; unpack it, and name one")
        try:
            yield archive, members[0]
        except RuntimeError:  # a password, or a method that Python lacks
            raise ValueError(f"{path}: is encrypted or oddly packed; unpack it first") from None
