"""Reading a corpus in each of its forms, against reading a tenth of it."""

import csv
import json
import tracemalloc

import pytest

from cover_fast.corpus.pairs import Corpus

TABLE, PAIRS = "Reading a corpus", 200_000
UNIT = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>\n'
WRITERS = {
    "tsv": lambda file, pairs: file.writelines(f"{s}\t{t}\n" for s, t in pairs),
    "csv": lambda file, pairs: csv.writer(file).writerows(pairs),
    "jsonl": lambda file, pairs: file.writelines(
        f"{json.dumps({'en': s, 'de': t})}\n" for s, t in pairs
    ),
    "json": lambda file, pairs: json.dump([{"en": s, "de": t} for s, t in pairs], file),
    "tmx": lambda file, pairs: file.writelines(
        ["<tmx><body>", *(UNIT.format(*pair) for pair in pairs), "</body></tmx>"]
    ),
}


def reader(path, count):
    pairs = (
        (f"Well, door {i} is open now.", f"Nun, Tür {i} ist jetzt offen.") for i in range(count)
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        WRITERS[path.suffix[1:]](file, pairs)
    return lambda: sum(1 for _ in Corpus([path]))


def peak_megabytes(read, count):
    tracemalloc.start()
    assert read() == count
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f}"


@pytest.mark.full
@pytest.mark.parametrize("form", WRITERS)
def test_reading(race, report, tmp_path, form):
    report.captions[TABLE] = f"The time and peak memory of reading {PAIRS:,} short pairs once."
    whole = reader(tmp_path / f"whole.{form}", PAIRS)
    tenth = reader(tmp_path / f"tenth.{form}", PAIRS // 10)
    notes = {"MB": peak_megabytes(whole, PAIRS), "MB, a tenth": peak_megabytes(tenth, PAIRS // 10)}
    race(TABLE, form, whole, {"a tenth": tenth}, rounds=3).notes |= notes
