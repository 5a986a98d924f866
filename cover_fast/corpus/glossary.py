"""Reading a glossary from a file."""

import re

from cover_fast.corpus.lines import DEFAULT_ENCODING, name_of, read_lines
from cover_fast.files import StrPath
from cover_fast.text.tokenizer import clean


def read_glossary(path: StrPath, encoding: str = DEFAULT_ENCODING) -> dict[str, str]:
    """Each line has a term, a tab and the translation. Further columns are notes."""
    terms: dict[str, str] = {}
    for number, line in enumerate(read_lines(path, encoding), start=1):
        term, translation, *_ = [*map(_cell, line.split("\t")), ""]
        where = f"{name_of(path)}, line {number}"
        if not term and not translation:
            continue
        if not term or not translation:
            raise ValueError(f"{where}: expected a term, a tab and its translation")
        if terms.setdefault(term, translation) != translation:
            raise ValueError(f"{where}: {term!r} already has another translation")
    return terms


def _cell(text: str) -> str:
    """A spreadsheet may put a cell in quotes, and then doubles those inside it."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*+)"', text := clean(text))
    return clean(quoted[1].replace('""', '"')) if quoted else text
