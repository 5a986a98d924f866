"""What one call of a `Translator` asks for."""

from collections.abc import Iterable
from dataclasses import dataclass

from cover_fast.corpus.lines import check_size
from cover_fast.decoding.options import SearchOptions
from cover_fast.text.glossary import Glossary


@dataclass(frozen=True, kw_only=True)
class TranslationOptions:
    """Checked, and with the translator's defaults filled in. `Translator.search` describes them.

    `target_prefixes` has a text for each line, which is blank where nothing has been typed.
    """

    search: SearchOptions
    split_sentences: bool | None
    glossary: Glossary | None
    target_prefixes: list[str] | None
    replace_unknown: bool
    first_line: int


def checked_texts(name: str, texts: Iterable[str], first_line: int) -> list[str]:
    if isinstance(texts, str | bytes):
        raise TypeError(
            f"{name} must be a list of str, got one {type(texts).__name__}; write [text]"
        )
    texts = list(texts)
    for i, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{name}[{i}] must be a str, got {type(text).__name__}")
        check_size(text, f"line {first_line + i}")
    return texts


def checked_prefixes(prefixes: Iterable[str | None] | None, first_line: int) -> list[str] | None:
    if prefixes is None:
        return None
    given = prefixes if isinstance(prefixes, str) else [prefix or "" for prefix in prefixes]
    return checked_texts("target_prefixes", given, first_line)
