"""How a model is to be used. Its folder records this beside the `ModelConfig`.

Every default is the behaviour of a folder of version 1, which records none.
"""

from dataclasses import dataclass, field

ENDINGS = "all", "top", "top-once", "top-and-beam"
MAX_OUTPUT_LENGTH = 10_000


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    """What happens to text on its way to the model and back.

    Attributes:
        split_sentences: whether a line is translated sentence by sentence. None means no, but with
            a warning at the first line that holds several.
        language: the source's, as a code such as `en`. It decides what counts as an abbreviation.
        target_language: if it is known, numbers are written as it writes them.
        max_characters: when lines are split, a longer sentence is translated in parts.
    """

    split_sentences: bool | None = None
    language: str = "en"
    target_language: str | None = None
    max_characters: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.split_sentences, bool | None):
            raise ValueError(f"split_sentences must be true or false, got {self.split_sentences!r}")
        if not isinstance(self.language, str):
            raise ValueError(f"language must be a code such as 'en', got {self.language!r}")
        if (most := self.max_characters) is not None and (type(most) is not int or most < 10):
            raise ValueError(f"max_characters must be a whole number from 10 up, got {most!r}")


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """How hypotheses end and are ranked, unless a search says otherwise.

    Attributes:
        ending: when a sentence's search stops. With `all`, a hypothesis that ends keeps its place
            in the beam, and the search stops when all have ended. The others are OpenNMT-py's: a
            hypothesis that ends gives up its place. `top` stops at a step whose likeliest
            continuation ends, if `n_best` have ended by then. `top-once` stops as soon as `n_best`
            have ended, one of them as the likeliest of its step. `top-and-beam` is the same, but
            waits for `beam_size` of them.
        length_penalty, length_offset: a hypothesis of so many `terms`, its end token included, has
            the score `log_prob / (terms + length_offset) ** length_penalty`.
        min_length: the fewest tokens before the end token. If a folder records 0, text can have a
            blank translation.
        bars_special: whether the padding and start tokens are never produced.
        limit_ratio, limit_extra, limit_cap: a hypothesis is cut off at `limit_ratio` times its
            source's length plus `limit_extra`, or at `limit_cap` if that is less.
    """

    ending: str = "all"
    length_penalty: float = 1.0
    length_offset: int = 0
    min_length: int = 1
    bars_special: bool = True
    limit_ratio: float = 2.0
    limit_extra: int = 10
    limit_cap: int | None = None

    def __post_init__(self) -> None:
        if self.ending not in ENDINGS:
            raise ValueError(f"ending must be one of {', '.join(ENDINGS)}, got {self.ending!r}")
        if not -10 <= self.length_penalty <= 10:
            raise ValueError(
                f"length_penalty must be between -10 and 10, got {self.length_penalty}"
            )
        if not 0 <= self.limit_ratio <= 20:
            raise ValueError(f"limit_ratio must be between 0 and 20, got {self.limit_ratio}")
        check_count("length_offset", self.length_offset, 0, MAX_OUTPUT_LENGTH)
        check_count("min_length", self.min_length, 0, MAX_OUTPUT_LENGTH)
        check_count("limit_extra", self.limit_extra, 1, MAX_OUTPUT_LENGTH)
        if self.limit_cap is not None:
            check_count("limit_cap", self.limit_cap, 1, MAX_OUTPUT_LENGTH)


@dataclass(frozen=True, kw_only=True)
class Checksums:
    """The CRC-32, in hexadecimal, of each tokenizer's file as the model was trained with it."""

    source: str | None = None
    target: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    text: TextSettings = field(default_factory=TextSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    checksums: Checksums = field(default_factory=Checksums)


def check_count(name: str, value: int, least: int, most: int, what: str = "") -> None:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise ValueError(
            f"{name} must be a whole number from {least} to {what}{most}, got {value!r}"
        )
