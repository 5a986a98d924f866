"""A checkpoint's vocabularies, with the special tokens moved to the ids that they have here."""

from typing import Any, NamedTuple

from cover_fast.config import END, UNKNOWN
from cover_fast.convert.checkpoint import Checkpoint

_SPECIALS = "<blank>", "<unk>", "<s>", "</s>"  # in the order of our ids


class Side(NamedTuple):
    """One vocabulary.

    Attributes:
        tokens: in the checkpoint's order.
        places: the place that OpenNMT-py reads a token as, which may be listed at several.
        rows: for each of our ids, the token's place there. A special token may have none.
        start: the place of the token that the decoder reads first.
        ends: whether a source is followed by the end token.
    """

    tokens: list[str]
    places: dict[str, int]
    rows: list[int | None]
    start: int = 0
    ends: bool = False

    def reordered(self) -> list[str | None]:
        return [None if row is None else self.tokens[row] for row in self.rows]

    def shadowed(self) -> list[int]:
        """Our ids for the other places of tokens that are listed at several."""
        rows = enumerate(self.rows)
        return [i for i, row in rows if row is not None and self.places[self.tokens[row]] != row]


def read_source(checkpoint: Checkpoint) -> Side:
    side, field = _read(checkpoint.vocab, "src")
    return side._replace(ends=bool(getattr(field, "eos_token", None)) or has_end_suffix(checkpoint))


def read_target(checkpoint: Checkpoint) -> Side:
    side, _ = _read(checkpoint.vocab, "tgt")
    start = dict(checkpoint.vocab).get("decoder_start_token", "<s>")
    if side.rows[END] is None:
        raise ValueError("its target vocabulary lacks the end token, </s>")
    if start not in side.places:
        raise ValueError(f"its target vocabulary lacks {start!r}, which starts the decoder")
    return side._replace(start=side.places[start])


def has_end_suffix(checkpoint: Checkpoint) -> bool:
    """Whether 3.x's suffix transform put the end token after the sources of every corpus."""
    corpora = checkpoint.options.get("data")
    return isinstance(corpora, dict) and {"</s>"} == {
        corpus.get("src_suffix") if "suffix" in corpus.get("transforms", ()) else None
        for corpus in corpora.values()
    }


def _read(vocab: Any, name: str) -> tuple[Side, Any]:
    """Also returns the torchtext Field that held the vocabulary, in the versions that have one."""
    try:
        entry = dict(vocab)[name]  # pairs before 0.7, and then a dict
        if isinstance(entry, list) and isinstance(entry[0], tuple):  # 0.7 and 0.8: (name, Field)
            entry = entry[0][1]
        field = entry.fields[0][1] if hasattr(entry, "fields") else entry  # 0.8 to 2.x
        vocabulary = getattr(field, "vocab", field)
        tokens = field if isinstance(field, list) else vocabulary.itos
        if not all(isinstance(token, str) for token in tokens):
            raise TypeError
        places = _places(tokens, getattr(vocabulary, "stoi", {}))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ValueError(f"has no {name} vocabulary in a form that OpenNMT-py writes") from None

    specials = [places.get(token) for token in _SPECIALS]
    if specials[UNKNOWN] is None:
        raise ValueError(f"its {name} vocabulary lacks the unknown token, <unk>")
    # Torchtext reads an unknown word as the first <unk>, wherever it reads the text "<unk>".
    specials[UNKNOWN] = tokens.index(_SPECIALS[UNKNOWN])
    others = [row for row in range(len(tokens)) if row not in specials]
    return Side(tokens, places, [*specials, *others]), field


def _places(tokens: list[str], stoi: dict[str, int]) -> dict[str, int]:
    """A token's first place, unless torchtext's `stoi` has another of its places."""
    places: dict[str, int] = {}
    for place, token in enumerate(tokens):
        if token not in places or stoi.get(token) == place:
            places[token] = place
    return places
