"""Reading `.xz` and `.bz2` files, which may hold several compressed streams, one after another.

Python's own readers take whatever does not start a valid stream for the file's end. So padding, or
damage early in a later stream, would silently lose all the rows that follow.
"""

import io
from collections.abc import Callable
from typing import IO, Any, Protocol

_BLOCK = 1 << 16


class Decompressor(Protocol):
    """What `lzma` and `bz2` offer for one stream."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class Streams(io.RawIOBase):
    """The content of every stream in `file`. NUL bytes may pad them; anything else is an error."""

    def __init__(self, file: IO[bytes], new_decompressor: Callable[[], Decompressor]) -> None:
        self._file, self._new_decompressor = file, new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            packed = b""
            if self._decompressor.eof:
                packed = self._past_padding(self._decompressor.unused_data)
                if not packed:
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input:
                packed = self._file.read(_BLOCK)
                if not packed:
                    raise EOFError("it ends within a stream")
            content = self._decompressor.decompress(packed, len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _past_padding(self, unused: bytes) -> bytes:
        """The start of the next stream, or nothing at the end of the file."""
        start = unused.lstrip(b"\0")
        while not start and (block := self._file.read(_BLOCK)):
            start = block.lstrip(b"\0")
        return start
