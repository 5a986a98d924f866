"""Lets a larger model translate plain text, and writes the pairs that a small one can learn from.

    pip install ctranslate2 transformers
    python recipes/distil.py english.txt more.txt.xz --output distilled \\
        --teacher google-t5/t5-small --prompt "translate English to German: " --target-language de

The teacher is any sequence-to-sequence model on Hugging Face that CTranslate2 can convert. The
result is `pairs.tsv` in the output folder. Run the same command again to resume, with more files if
you like: the teacher's translations are kept in parts, and no part is translated twice.
"""

import argparse
import hashlib
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from cover_fast.corpus.lines import read_lines
from cover_fast.system.files import replacing

Translate = Callable[[Sequence[str]], list[str]]

PART_LINES, MAX_WORDS, MAX_TOKENS = 2000, 80, 256

_WORD, _DIGITS = re.compile(r"[^\W\d_]+"), re.compile(r"\d+")
_BETWEEN_THOUSANDS = re.compile(r"(?<=\d)[,. ](?=\d{3}(?!\d))")
_LOOP = re.compile(r"\b(\w.{0,80}?)(?:\W+\1){2}\b")

# Since 1996, German has ss after a short vowel. These are the stems in which the vowel is short.
_SHORT_VOWEL = re.compile(
    r"(?i:da|m[uü](?=ß(?!e\b|ig))|l[aä]|[fph][aä](?=ß(?!e[ns]?\b))(?<!spa)(?<!spä)(?<!gefä)|na|kra"
    r"|schl[uo]|fl[uo](?=ß\b)|flu|schu|[kgnw]u|ze|[rm]e|[bmrw]i|vergi|\b[ei]|\bbo|\bru(?=ßl))ß"
)
_NOW_NOUNS = re.compile(
    r"\b(?:[iI]m (?:allgemeinen|einzelnen|folgenden|nachhinein|übrigen|voraus|wesentlichen)"
    r"(?! [A-ZÄÖÜ]| \w+en [A-ZÄÖÜ])|[iI]n bezug|(?i:heute|gestern) (?:abend|morgen|nachmittag))\b"
)
# T5 has no token for a capital umlaut. These are the stems that tell which one it meant.
_LOST_UMLAUTS = {
    "Ä": re.compile(
        "<unk>(?=gäis|gypt|hnl|lte|mter|nder|ngst|pfel|qu[ai]|ra\\b|r[gmz]|sthe|thiop|uß)"
    ),
    "Ö": re.compile("<unk>(?=ff[en]|ko|l(?!te|va)|rtl|ster|stl)"),
}


def in_modern_german(text: str) -> str:
    """Parliamentary text has taught many models the spelling of before 1996."""

    def capitalised(phrase: re.Match[str]) -> str:
        first, noun = phrase[0].split()
        return f"{first} {noun.capitalize()}"

    return _NOW_NOUNS.sub(capitalised, _SHORT_VOWEL.sub(lambda stem: stem[0][:-1] + "ss", text))


def in_correct_german(text: str) -> str:
    for umlaut, lost in _LOST_UMLAUTS.items():
        text = lost.sub(umlaut, text)
    return in_modern_german(text)


SPELLINGS = {"de": in_correct_german}


def failure(source: str, target: str) -> str | None:
    """What has gone wrong with a translation, if anything shows without knowing its language."""
    if "<unk>" in target:
        return "an unknown token"
    if not 0.6 * len(source) - 8 <= len(target) <= 1.8 * len(source) + 12 or not target:
        return "an odd length"
    words, known = _WORD.findall(target.lower()), set(_WORD.findall(source.lower()))
    if len(words) > 1 and sum(word in known for word in words) > 0.7 * len(words):
        return "a copy"
    if _LOOP.search(target.lower()) and not _LOOP.search(source.lower()):
        return "a loop"
    if _numbers(source) != _numbers(target):
        return "other numbers"
    return None


def _numbers(text: str) -> list[str]:
    return sorted(_DIGITS.findall(_BETWEEN_THOUSANDS.sub("", text)))


def load_teacher(name: str, prompt: str, folder: Path) -> Translate:
    """In int8, with a greedy search. Each core takes batches of its own."""
    import ctranslate2
    import transformers

    converted = folder / re.sub(r"\W", "-", name)
    if not converted.exists():
        draft = converted.with_name(f"{converted.name}.draft")
        converter = ctranslate2.converters.TransformersConverter(name)
        converter.convert(str(draft), quantization="int8", force=True)
        draft.rename(converted)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = ctranslate2.Translator(str(converted), inter_threads=os.cpu_count(), intra_threads=1)

    def translate(lines: Sequence[str]) -> list[str]:
        ids = tokenizer([prompt + line for line in lines]).input_ids
        tokens = list(map(tokenizer.convert_ids_to_tokens, ids))
        results = model.translate_batch(
            tokens, max_batch_size=32, beam_size=1, max_decoding_length=MAX_TOKENS
        )
        return [tokenizer.decode(tokenizer.convert_tokens_to_ids(x.hypotheses[0])) for x in results]

    return translate


def translated(
    paths: Iterable[Path], translate: Translate, teacher: str, folder: Path
) -> Iterator[tuple[str, str]]:
    """Each part's file is named after its text and its teacher, so a changed input is safe."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        words = (line.split() for line in read_lines(path))
        lines, done = (" ".join(x) for x in words if 0 < len(x) <= MAX_WORDS), 0
        while sources := list(islice(lines, PART_LINES)):
            part = folder / hashlib.sha256("\n".join([teacher, *sources]).encode()).hexdigest()
            if not part.exists():
                targets = [" ".join(target.split()) for target in translate(sources)]
                with replacing(part) as draft:
                    draft.write_text("\n".join(targets), "utf-8")
            yield from zip(sources, part.read_text("utf-8").split("\n"), strict=True)
            done += len(sources)
            print(f"{path}: {done:,} lines", file=sys.stderr)


def write_pairs(pairs: Iterable[tuple[str, str]], language: str, path: Path) -> Counter[str]:
    """Returns how many were kept, and how many were dropped for each cause."""
    counts, respelled = Counter[str](), SPELLINGS.get(language, str)
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for source, written in pairs:
            target = respelled(written)
            cause = failure(source, target)
            counts[f"dropped for {cause}" if cause else "kept"] += 1
            if not cause:
                file.write(f"{source}\t{target}\n")
    return counts


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("texts", nargs="+", type=Path, help="files with a sentence on each line")
    parser.add_argument("--output", required=True, type=Path, help="a folder")
    parser.add_argument("--teacher", required=True, help="a model's name on Hugging Face")
    parser.add_argument("--prompt", default="", help="what the teacher reads before each sentence")
    parser.add_argument("--target-language", default="", help="de corrects German spellings")
    options = parser.parse_args()
    for path in options.texts:
        if not path.is_file():
            parser.error(f"{path}: no such file")

    options.output.mkdir(parents=True, exist_ok=True)
    translate = load_teacher(options.teacher, options.prompt, options.output)
    teacher = f"{options.teacher}\n{options.prompt}"
    pairs = translated(options.texts, translate, teacher, options.output / "parts")
    counts = write_pairs(pairs, options.target_language, options.output / "pairs.tsv")
    print(", ".join(f"{count:,} {what}" for what, count in counts.most_common()))


if __name__ == "__main__":
    main()
