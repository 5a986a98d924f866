"""The tokenizer of a converted model: its own list of tokens, kept exactly as they were spelled."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import NoneType
from typing import Self

import sentencepiece

from cover_fast.config import END, PAD, UNKNOWN
from cover_fast.system.processes import uninterrupted
from cover_fast.text.tokenizer import SPACE_MARK, STAND_IN, BaseTokenizer, clean


class Vocabulary(BaseTokenizer):
    """Splits text at spaces, or with a sentencepiece model, and looks each part up.

    Args:
        tokens: by id. `None` stands for a special token that the model never had.
        subwords: a serialized sentencepiece model. Its own ids play no part.
        ends: whether the model expects the end token after a source.
        shadowed: ids that no text is read as, since their token is also listed under another.
    """

    def __init__(
        self,
        tokens: Sequence[str | None],
        *,
        subwords: bytes | None = None,
        ends: bool = False,
        shadowed: Iterable[int] = (),
    ) -> None:
        self.tokens, self.subwords, self.ends = list(tokens), subwords, ends
        self.shadowed = set(shadowed)
        self._ids = {x: i for i, x in enumerate(tokens) if x is not None and i not in self.shadowed}
        self._model = None
        if subwords is not None:
            self._model = sentencepiece.SentencePieceProcessor()
            self._model.LoadFromSerializedProto(subwords)

    @classmethod
    def load(cls, path: Path, subwords: Path) -> Self:
        """From the JSON of `bytes(self)`, and the sentencepiece model if that calls for one."""
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: not valid JSON ({error})") from None
        match {"shadowed": []} | stored if isinstance(stored, dict) else None:
            case {
                "subwords": bool(split),
                "end_token": bool(ends),
                "tokens": list(tokens),
                "shadowed": list(shadowed),
            } if {*map(type, tokens)} <= {str, NoneType} and {*map(type, shadowed)} <= {int}:
                model = subwords.read_bytes() if split else None
                return cls(tokens, subwords=model, ends=ends, shadowed=shadowed)
        raise ValueError(f"{path}: not a vocabulary, which has subwords, end_token and tokens")

    def __bytes__(self) -> bytes:
        stored: dict[str, object] = {"subwords": bool(self.subwords), "end_token": self.ends}
        stored["tokens"] = self.tokens
        if self.shadowed:
            stored["shadowed"] = sorted(self.shadowed)
        return f"{json.dumps(stored, indent=0, ensure_ascii=False)}\n".encode()

    def __len__(self) -> int:
        return len(self.tokens)

    def split(self, text: str) -> list[str]:
        """A word is cleaned only if it is unknown as it stands, since a token may hold anything."""
        if self._model is not None:
            with uninterrupted:
                return self._model.encode(text.strip(), out_type=str)
        words = filter(None, text.removesuffix("\r").split(" "))
        return [x for word in words for x in ([word] if word in self._ids else clean(word).split())]

    def encode_all(self, texts: Iterable[str]) -> list[list[int]]:
        return [[self._ids.get(token, UNKNOWN) for token in self.split(text)] for text in texts]

    def ended(self, ids: Sequence[int]) -> list[int]:
        if self.ends or not ids:
            return [*ids, END]
        # Text can spell the padding token, and at the end a search would take it for padding.
        return [*ids[:-1], UNKNOWN if ids[-1] == PAD else ids[-1]]

    def decode_all(self, sentences: list[list[int]]) -> list[str]:
        return [self._join([self.tokens[i] or "" for i in ids]) for ids in sentences]

    def split_words(self, text: str) -> list[str]:
        return self.split(text) if self._model is None else super().split_words(text)

    def originals(self, text: str) -> list[str]:
        """With subwords these are pieces, since an unknown token is then only part of a word."""
        return [x if self._model is None else x.removeprefix(SPACE_MARK) for x in self.split(text)]

    def decode_copying(self, ids: Sequence[int], copies: Iterator[str]) -> str:
        return self._join([next(copies) if i == UNKNOWN else self.tokens[i] or "" for i in ids])

    def _join(self, tokens: list[str]) -> str:
        with uninterrupted:
            text = " ".join(tokens) if self._model is None else self._model.decode_pieces(tokens)
        return re.sub("[\r\n]", " ", text)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        tokens = [self.tokens[i] or "" for i in ids]
        if self._model is not None:
            return tokens
        marked = (SPACE_MARK + token.replace(SPACE_MARK, STAND_IN) for token in tokens)
        return ["</s>" if i == END else piece for i, piece in zip(ids, marked, strict=True)]

    def invisible(self) -> list[int]:
        return [i for i in range(END + 1, len(self)) if not self.decode([i]).strip()]

    def share_of_subwords(self) -> float:
        """How many of the ordinary tokens the sentencepiece model can produce, from 0 to 1."""
        assert self._model is not None
        pieces = set(self._model.id_to_piece(list(range(len(self._model)))))
        return sum(token in pieces for token in self.tokens[END + 1 :]) / (len(self) - END - 1)
