"""Sentencepiece models of subwords, words, characters or letters."""

import codecs
import io
import re
import sys
import tempfile
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import sentencepiece

from cover_fast.config import END, PAD, START, UNKNOWN
from cover_fast.system.processes import uninterrupted
from cover_fast.text.characters import LAYOUT, composed, replaced
from cover_fast.text.placeholders import PLACEHOLDERS

# A letter is a character in NFD: a Korean syllable is two or three, and an accent is one.
KINDS = {"subword": "bpe", "word": "word", "char": "char", "letter": "char"}

# Sentencepiece writes a space as U+2581, so a real U+2581 travels as a noncharacter.
SPACE_MARK, STAND_IN = "\u2581", "\ufdd0"
_BYTE = re.compile("<0x([0-9A-F]{2})>")

# What word processors make of plain punctuation. As bytes, these derail a model.
_TYPOGRAPHIC = {'"': "\u201c\u201d\u201e", "'": "\u2018", "-": "\u2013\u2014", "...": "\u2026"}


def clean(text: str) -> str:
    """NFC, on one line, with single plain spaces. Nothing else is rewritten."""
    text = text.replace("\0", " ").replace("\ufeff", "")
    return " ".join(composed(text).split())


def readable(pieces: Sequence[str]) -> list[str]:
    """Labels for tokens. A dot starts one that continues a word, and the bytes of a character are
    shown as that character, at the last of them."""
    labels, decoder, space = [], codecs.getincrementaldecoder("utf-8")("replace"), True
    for piece in pieces:
        if byte := _BYTE.fullmatch(piece):
            piece = decoder.decode(bytes.fromhex(byte[1]))
        text = piece.replace(SPACE_MARK, " ").replace(STAND_IN, SPACE_MARK)
        labels.append(("·" if text[:1].isalnum() and not space else "") + text.strip())
        space = text.endswith(" ") or (space and not text)
    return labels


def word_groups(pieces: Sequence[str]) -> list[slice]:
    """The places of each word's tokens."""
    starts = [i for i, x in enumerate(pieces) if not i or x.startswith(SPACE_MARK) or x == "<unk>"]
    return list(map(slice, starts, [*starts[1:], len(pieces)]))


def text_of(pieces: Sequence[str]) -> str:
    """What the tokens spell, without their tokenizer."""
    spelled = (bytes.fromhex(x[3:5]) if _BYTE.fullmatch(x) else x.encode() for x in pieces)
    return clean(b"".join(spelled).decode(errors="replace").replace(SPACE_MARK, " "))


def _prepare(text: str, is_source: bool) -> bytes:
    if text.isascii() and text.isprintable():  # sentencepiece drops the extra spaces itself
        return text.encode()
    text = clean(text).replace(SPACE_MARK, STAND_IN)
    return (text.replace("\u2019", "'") if is_source else text).encode()


def _each(convert: Any, items: list[Any]) -> list[Any]:
    """Sentencepiece is faster on a list, but starts a thread for it."""
    with uninterrupted:
        return convert(items, num_threads=1) if len(items) > 16 else list(map(convert, items))


@contextmanager
def _normalization(kind: str, folds_case: bool) -> Iterator[dict[str, Any]]:
    """The trainer's option. Sentencepiece has no NFD, but stores a table of rules in its model."""
    if kind != "letter":
        yield {"normalization_rule_name": "nfkc_cf" if folds_case else "identity"}
        return
    rules = []
    for character in map(chr, range(sys.maxunicode + 1)):
        if (parts := unicodedata.normalize("NFD", character)) != character:
            rules.append(f"{ord(character):X}\t{' '.join(f'{ord(x):X}' for x in parts)}\n")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "nfd.tsv")).write_text("".join(rules), "ascii")
        yield {"normalization_rule_tsv": str(path)}


class BaseTokenizer(ABC):
    """Turns one side's text into ids and back.

    If it was trained to protect spans, `placeholders` has the id of each placeholder, and a
    source's `words` are those that the model has learned to translate.
    """

    placeholders: Mapping[str, int] = {}
    words = frozenset[str]()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __bytes__(self) -> bytes:
        """The file that fixes its ids."""

    @abstractmethod
    def encode_all(self, texts: Iterable[str]) -> list[list[int]]: ...

    @abstractmethod
    def decode_all(self, sentences: list[list[int]]) -> list[str]: ...

    @abstractmethod
    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The tokens as strings, in which `SPACE_MARK` starts a word."""

    @abstractmethod
    def invisible(self) -> list[int]:
        """The tokens of which a blank line can be made."""

    def has(self, piece: str) -> bool:
        return piece in self.pieces(range(len(self)))

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, without the end token."""
        return self.encode_all([text])[0]

    def ended(self, ids: Sequence[int]) -> list[int]:
        """A source as `Engine` takes it."""
        return [*ids, END]

    def decode(self, ids: Sequence[int]) -> str:
        return self.decode_all([list(ids)])[0]

    def split_words(self, text: str) -> list[str]:
        """The words of `text`, one for each of its `word_groups`."""
        return clean(replaced(text, LAYOUT)).split()

    def originals(self, text: str) -> list[str]:
        """For each token of `text`, the word that it was made from, be it known or not."""
        groups, words = word_groups(self.pieces(self.encode(text))), self.split_words(text)
        return [
            word for x, word in zip(groups, words, strict=False) for _ in range(x.start, x.stop)
        ]

    def decode_copying(self, ids: Sequence[int], copies: Iterator[str]) -> str:
        """With the next of `copies` in the place of each unknown token."""
        return re.sub("<unk>", lambda found: next(copies, found[0]), self.decode(ids))


class Tokenizer(BaseTokenizer):
    """That of a model trained here: a sentencepiece model, whose ids are the model's."""

    def __init__(self, proto: bytes, *, is_source: bool) -> None:
        self.proto, self.is_source = proto, is_source
        self._model = sentencepiece.SentencePieceProcessor()
        self._model.LoadFromSerializedProto(proto)
        self._pieces: list[str] = self._model.id_to_piece(list(range(len(self))))
        ids = {mask: self._model.piece_to_id(SPACE_MARK + mask) for mask in PLACEHOLDERS}
        self.placeholders = {} if UNKNOWN in ids.values() else ids
        self._plainer = {
            mark: plain
            for plain, marks in _TYPOGRAPHIC.items()
            for mark in marks
            if is_source and self.has(plain[0]) and not self.has(mark)
        }
        self._plainer |= {mark: x for mark, x in LAYOUT.items() if is_source and not self.has(mark)}

    @classmethod
    def train(
        cls,
        sentences: Iterable[str],
        kind: str,
        size: int,
        *,
        is_source: bool,
        protect: bool = False,
    ) -> Self:
        """At most `size` tokens. Only `word` has unknown ones: the others use bytes.

        With `protect` it has the placeholders, and a source's tokenizer reads all in lower case.
        """
        proto = io.BytesIO()
        if is_source:
            sentences = (replaced(text, LAYOUT) for text in sentences)
        try:
            with _normalization(kind, protect and is_source) as normalization:
                sentencepiece.SentencePieceTrainer.train(
                    sentence_iterator=(_prepare(sentence, is_source) for sentence in sentences),
                    model_writer=proto,
                    model_type=KINDS[kind],
                    vocab_size=size,
                    hard_vocab_limit=False,
                    byte_fallback=kind != "word",
                    character_coverage=1.0 if kind == "word" else 0.99995,
                    user_defined_symbols=[SPACE_MARK + mask for mask in PLACEHOLDERS if protect],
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

    def __bytes__(self) -> bytes:
        return self.proto

    def has(self, piece: str) -> bool:
        return self._model.piece_to_id(piece) != UNKNOWN

    def encode_all(self, texts: Iterable[str]) -> list[list[int]]:
        prepared = [_prepare(replaced(text, self._plainer), self.is_source) for text in texts]
        encoded = _each(self._model.encode, prepared)
        for i, ids in enumerate(encoded):
            if UNKNOWN in ids:  # sentencepiece makes one token of a run of unknown words
                words = _each(self._model.encode, prepared[i].split())
                encoded[i] = [x for word in words for x in word]
        return encoded

    def decode_all(self, sentences: list[list[int]]) -> list[str]:
        texts = iter(_each(self._model.decode, [ids for ids in sentences if ids]))
        return [clean(next(texts).replace(STAND_IN, SPACE_MARK)) if x else "" for x in sentences]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._pieces[i] for i in ids]

    def invisible(self) -> list[int]:
        """Spaces, and bytes."""
        ids = range(END + 1, len(self))
        return [i for i in ids if self._model.is_byte(i) or not self.decode([i])]


class Tokenizers(NamedTuple):
    source: BaseTokenizer
    target: BaseTokenizer
