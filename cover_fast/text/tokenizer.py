"""Sentencepiece models of subwords, words, characters or letters."""

import codecs
import io
import re
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import sentencepiece

from cover_fast.config import END, PAD, START, UNKNOWN

# A letter is a character in NFD: a Korean syllable is two or three, and an accent is one.
KINDS = {"subword": "bpe", "word": "word", "char": "char", "letter": "char"}

# Sentencepiece writes a space as U+2581, so a real U+2581 travels as a noncharacter.
SPACE_MARK, _STAND_IN = "\u2581", "\ufdd0"

# What word processors make of plain punctuation. As bytes, these derail a model.
_TYPOGRAPHIC = {'"': "\u201c\u201d\u201e", "'": "\u2018", "-": "\u2013\u2014", "...": "\u2026"}


def clean(text: str) -> str:
    """NFC, on one line, with single plain spaces. Nothing else is rewritten."""
    text = text.replace("\0", " ").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", text).split())


def readable(pieces: Sequence[str]) -> list[str]:
    """Labels for tokens. A dot starts one that continues a word, and the bytes of a character are
    shown as that character, at the last of them."""
    labels, decoder, space = [], codecs.getincrementaldecoder("utf-8")("replace"), True
    for piece in pieces:
        if byte := re.fullmatch("<0x(..)>", piece):
            piece = decoder.decode(bytes.fromhex(byte[1]))
        text = piece.replace(SPACE_MARK, " ").replace(_STAND_IN, SPACE_MARK)
        labels.append(("·" if text[:1].isalnum() and not space else "") + text.strip())
        space = text.endswith(" ") or (space and not text)
    return labels


def _prepare(text: str, is_source: bool) -> bytes:
    text = clean(text).replace(SPACE_MARK, _STAND_IN)
    return (text.replace("\u2019", "'") if is_source else text).encode()


@contextmanager
def _normalization(kind: str) -> Iterator[dict[str, str]]:
    """The trainer's option. Sentencepiece has no NFD, but stores a table of rules in its model."""
    if kind != "letter":
        yield {"normalization_rule_name": "identity"}
        return
    rules = []
    for character in map(chr, range(sys.maxunicode + 1)):
        if (parts := unicodedata.normalize("NFD", character)) != character:
            rules.append(f"{ord(character):X}\t{' '.join(f'{ord(x):X}' for x in parts)}\n")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "nfd.tsv")).write_text("".join(rules), "ascii")
        yield {"normalization_rule_tsv": str(path)}


class Tokenizer:
    def __init__(self, proto: bytes, *, is_source: bool) -> None:
        self.proto, self.is_source = proto, is_source
        self._model = sentencepiece.SentencePieceProcessor()
        self._model.LoadFromSerializedProto(proto)
        self._plainer = {
            ord(mark): plain
            for plain, marks in _TYPOGRAPHIC.items()
            for mark in marks
            if is_source and self._has(plain[0]) and not self._has(mark)
        }

    @classmethod
    def train(cls, sentences: Iterable[str], kind: str, size: int, *, is_source: bool) -> Self:
        """At most `size` tokens. Only `word` has unknown ones: the others use bytes."""
        proto = io.BytesIO()
        try:
            with _normalization(kind) as normalization:
                sentencepiece.SentencePieceTrainer.train(
                    sentence_iterator=(_prepare(sentence, is_source) for sentence in sentences),
                    model_writer=proto,
                    model_type=KINDS[kind],
                    vocab_size=size,
                    hard_vocab_limit=False,
                    byte_fallback=kind != "word",
                    character_coverage=1.0 if kind == "word" else 0.99995,
                    pad_id=PAD,
                    unk_id=UNKNOWN,
                    bos_id=START,
                    eos_id=END,
                    unk_surface=" <unk>",
                    minloglevel=2,
                    **normalization,
                )
        except (RuntimeError, ValueError) as error:
            least = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
            cause = f"its characters and the 256 bytes need {least[1]}" if least else str(error)
            if KINDS[kind] == "char" and size <= 256 + END + 1:
                cause = "the 256 bytes and the special tokens leave no room for characters"
            raise ValueError(
                f"cannot make a {kind} vocabulary of --vocab-size {size} from this text: {cause}"
            ) from None
        return cls(proto.getvalue(), is_source=is_source)

    def __len__(self) -> int:
        return self._model.get_piece_size()

    def _has(self, piece: str) -> bool:
        return self._model.piece_to_id(piece) != UNKNOWN

    def encode(self, text: str) -> list[int]:
        plain = text if text.isascii() else text.translate(self._plainer)
        prepared = _prepare(plain, self.is_source)
        ids = self._model.encode(prepared)
        if UNKNOWN in ids:  # sentencepiece makes one token of a run of unknown words
            return [i for word in prepared.split() for i in self._model.encode(word)]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return clean(self._model.decode(list(ids)).replace(_STAND_IN, SPACE_MARK)) if ids else ""

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._model.id_to_piece(i) for i in ids]

    def invisible(self) -> list[int]:
        """The tokens of which a blank line can be made: spaces, and bytes."""
        ids = range(END + 1, len(self))
        return [i for i in ids if self._model.is_byte(i) or not self.decode([i])]


class Tokenizers(NamedTuple):
    source: Tokenizer
    target: Tokenizer
