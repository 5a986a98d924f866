"""Pairs from JSON Lines, or from a JSON array."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from cover_fast.corpus.choice import Rank, choose, ranks_of, show
from cover_fast.corpus.columns import MAX_COLUMNS, Column, Pair, Reading, reading, take_sample
from cover_fast.corpus.compression import inner_name
from cover_fast.corpus.lines import TextFile, as_lines, name_of
from cover_fast.corpus.names import is_label
from cover_fast.system.files import StrPath

MAX_ARRAY_BYTES = 250_000_000  # an array is held in memory whole

Record = dict[str, Any] | None  # None for a blank line

_ARRAY = re.compile(r"\s*\[\s*([\[\]{]|$)")  # but ["a", "b"] is a line of JSON Lines
_SURROGATE = re.compile("[\ud800-\udfff]")
# A number is taken as it is written: the source may be 007, or 1.50.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def read_json(path: StrPath, encoding: str, languages: Sequence[str] | None) -> Reading:
    text, file = TextFile(path, encoding), name_of(path)
    parts = text.parts()
    head = take_sample(parts, len)
    is_array = _ARRAY.match(next((part for part in head if part.strip()), ""))
    where = f"{file}, {'item' if is_array else 'line'}"
    if is_array:
        records = _items(_whole(chain(head, text.blocks()), path), file)
    else:
        records = _lines(chain(head, parts), file)

    sample = take_sample(records, lambda record: len(str(record)))
    filled = [record for record in sample if record is not None]
    keys = list(dict.fromkeys(chain.from_iterable(filled)))[:MAX_COLUMNS]
    if not filled:
        return Reading(_pairs(chain(sample, records), languages or ["source", "target"], where))
    if len(keys) < 2:
        raise ValueError(f"{file}: each of its objects needs a source and a target, under two keys")
    columns = [
        Column(place, [key], [_cell(record[key]) if key in record else None for record in filled])
        for place, key in enumerate(keys)
    ]
    if len(filled) == 1 and languages is None:
        is_listed = bool(is_array) or inner_name(path).suffix.lower() != ".json"
        if not _is_one_pair(filled[0], columns, is_listed):
            raise ValueError(
                f"{file}: has one object, which may be a pair or hold many. {show(columns)}. "
                "If it is a pair, give its two keys to --languages. Otherwise save its pairs as "
                'an array, or one a line, in the form {"source": "Hi.", "target": "Hallo."}'
            )
    sides = choose(columns, languages, file)
    return reading(_pairs(chain(sample, records), [keys[c.place] for c in sides], where), sides)


def _is_one_pair(record: dict[str, Any], columns: list[Column], is_listed: bool) -> bool:
    """A lone object may also map sources to their targets, or describe a list that it holds.

    `is_listed` says that the file's form makes it one of a list: an array, or JSON Lines by name.
    """
    if any(isinstance(value, list) for value in record.values()) or not all(map(is_label, record)):
        return False
    return is_listed or sum(rank >= Rank.ROLE for rank in ranks_of(columns)) == 2


def _lines(parts: Iterable[str], file: str) -> Iterator[Record]:
    for number, line in enumerate(as_lines(parts, file), start=1):
        try:
            yield _record(_DECODER.decode(line)) if line.strip() else None
        except (ValueError, RecursionError):
            raise ValueError(
                f"{file}, line {number}: not a JSON object. A corpus in JSON has one on each "
                "line, or is one array of them, with nothing around it"
            ) from None


def _whole(parts: Iterable[str], path: StrPath) -> str:
    """A compressed file's size is known only as it is read."""
    text, stored = bytearray(), Path(path).stat().st_size
    for part in parts:
        text += part.encode()
        if stored > MAX_ARRAY_BYTES or len(text) > MAX_ARRAY_BYTES:
            raise ValueError(
                f"{path}: a JSON array is limited to {MAX_ARRAY_BYTES // 10**6} MB; "
                "JSON Lines, with one object a line, has no limit"
            )
    return text.decode()


def _items(text: str, file: str) -> Iterator[Record]:
    try:
        items = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file}: not valid JSON ({error})") from None
    for number, item in enumerate(items, start=1):
        try:
            yield None if item is None else _record(item)
        except (ValueError, RecursionError):
            raise ValueError(f"{file}, item {number}: not a JSON object") from None


def _record(value: Any) -> dict[str, Any]:
    """An object's `translation`, if it has one. Inner objects have keys such as `source.text`."""
    if isinstance(value, list):
        return {f"column {number}": x for number, x in enumerate(value, start=1)}
    if not isinstance(value, dict):
        raise ValueError
    return dict(_flat(inner if isinstance(inner := value.get("translation"), dict) else value))


def _flat(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from _flat(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, inner


def _cell(value: Any) -> str | None:
    """A list or a truth value can be no side, and counts as absent."""
    return "" if value is None else value.strip() if isinstance(value, str) else None


def _pairs(records: Iterable[Record], keys: Sequence[str], where: str) -> Iterator[Pair]:
    for number, record in enumerate(records, start=1):
        match (None, None) if record is None else [record.get(key, False) for key in keys]:
            case [str() | None as source, str() | None as target]:
                pair = source or "", target or ""
                if _SURROGATE.search(pair[0] + pair[1]):
                    raise ValueError(f"{where} {number}: has half of a surrogate pair")
                yield pair
            case _:
                raise ValueError(f"{where} {number}: needs text under {keys[0]!r} and {keys[1]!r}")
