"""Reading a glossary from a file."""

import logging
import re
from collections.abc import Iterator, Sequence

from cover_fast.corpus.compression import inner_name
from cover_fast.corpus.lines import DEFAULT_ENCODING, name_of, read_lines
from cover_fast.corpus.names import Meaning, meaning_of
from cover_fast.corpus.tables import Row, read_csv_rows
from cover_fast.system.files import StrPath
from cover_fast.text.glossary import TermKey, term_key
from cover_fast.text.languages import language_named
from cover_fast.text.tokenizer import clean

# The exchange formats of translators' tools, all of which can also export a table.
_OTHER_FORMS = ".json", ".tbx", ".tmx", ".xlf", ".xliff", ".xml"

log = logging.getLogger(__name__)


def read_glossary(
    path: StrPath, encoding: str = DEFAULT_ENCODING, languages: Sequence[str] = ()
) -> dict[str, str]:
    """Each row has a term and its translation, and further cells are notes.

    Cells are parted by tabs, unless the file is a `.csv`. Of a term's translations, the first is
    taken. A header may name its columns as source and target, or by their `languages`.
    """
    terms: dict[TermKey, tuple[str, str]] = {}
    overruled = []
    for number, term, translation in _entries(path, encoding, languages):
        _, first = terms.setdefault(term_key(term), (term, translation))
        if first != translation:
            overruled.append(f"line {number}: {term!r} already has the translation {first!r}")
    if overruled:
        more = f", as is the first in {len(overruled) - 1} more cases" if overruled[1:] else ""
        log.warning("%s, %s, which is kept%s", name_of(path), overruled[0], more)
    return dict(terms.values())


def _entries(
    path: StrPath, encoding: str, languages: Sequence[str]
) -> Iterator[tuple[int, str, str]]:
    """The line, the term and the translation of each row but blanks, comments and a header."""
    places = None
    for number, written in _rows(path, encoding):
        cells = dict(enumerate(map(clean, written)))
        first = cells.get(0, "")
        is_comment = first.startswith("# ") or (first.startswith("#") and not cells.get(1))
        term, translation = (cells.get(place, "") for place in places or (0, 1))
        if is_comment or not (term or translation):
            continue
        where = f"{name_of(path)}, line {number}"
        if places is None:
            places = _named_places(cells, languages)
            if places:
                continue
            places = 0, 1
            if _is_header(term, translation, where):
                continue
        if not term or not translation:
            raise ValueError(f"{where}: {_expected(path)}")
        yield number, term, translation


def _named_places(cells: dict[int, str], languages: Sequence[str]) -> tuple[int, int] | None:
    """Those of the source's column and the target's, if this row names them."""
    meanings = {place: _meaning(cell) for place, cell in cells.items()}
    source, target, *_ = [*(language_named(name).code for name in languages), "", ""]
    codes = {
        place: language_named(cells[place]).code
        for place, meaning in meanings.items()
        if meaning is Meaning.LANGUAGE
    }
    ours = [place for place, code in codes.items() if code == source]
    ours += [place for place, meaning in meanings.items() if meaning is Meaning.SOURCE]
    theirs = [place for place, code in codes.items() if code == target != source]
    theirs += [place for place, meaning in meanings.items() if meaning is Meaning.TARGET]
    # A column `id` is seldom in Indonesian.
    theirs += [place for place, code in codes.items() if code not in (source, "id")]
    return (ours[0], theirs[0]) if ours and theirs else None


def _meaning(cell: str) -> Meaning | None:
    return meaning_of(re.sub("(?i)terms?$", "text", cell))


def _rows(path: StrPath, encoding: str) -> Iterator[Row]:
    suffix = inner_name(path).suffix.lower()
    if suffix in _OTHER_FORMS:
        raise ValueError(f"{path}: a glossary cannot be {suffix}; export it as CSV or with tabs")
    if suffix == ".csv":
        return read_csv_rows(path, encoding)
    lines = enumerate(read_lines(path, encoding), start=1)
    return ((number, list(map(_unquoted, line.split("\t")))) for number, line in lines)


def _expected(path: StrPath) -> str:
    if inner_name(path).suffix.lower() == ".csv":
        return "expected a term and its translation in the first two cells, or # and a comment"
    return (
        "expected a term, a tab and its translation, or # and a comment. "
        "If commas or semicolons part the cells, give the file a name that ends in .csv"
    )


def _is_header(first: str, second: str, where: str) -> bool:
    """English and another language. `German` and `it` are also terms."""
    if not _meaning(first) is _meaning(second) is Meaning.LANGUAGE:
        return False
    if first.lower().startswith("en") != second.lower().startswith("en"):
        return True
    log.warning("%s: %r is read as a term; if that row is a header, delete it", where, first)
    return False


def _unquoted(cell: str) -> str:
    """A spreadsheet may put a cell in quotes, and then doubles those inside it."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*+)"', cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell
