"""Mixes English-German corpora, and adds what running text teaches badly: words that stand
alone, and numbers that are spelled out.

    python recipes/mix_en_de.py distilled/pairs.tsv tatoeba.tsv tatoeba.tsv --output train.tsv
    python recipes/mix_en_de.py train.tsv --finishing --output finishing.tsv

A file that is named twice counts twice. `labels.en-de.tsv` has the labels of programs and forms,
whose words mean other things in running text. A language model wrote it.
"""

import argparse
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from distil import in_modern_german

from cover_fast.corpus.pairs import Corpus, Pair
from cover_fast.system.files import replacing
from cover_fast.text.characters import WORD
from cover_fast.training.dictionary import Dictionary

FUNCTION_WORDS, LEAST_TOGETHER, LEAST_DICE, LEAST_SHARE_OF_BEST = 60, 4, 0.12, 0.6
COPIES, SHORT_SENTENCE, WITHOUT_HYPHEN = 3, 90, 0.15
LABELS, LABEL_COPIES = Path(__file__).with_name("labels.en-de.tsv"), 3
FINISHING_SHARE, FINISHING_LABEL_COPIES, FINISHING_TENS_COPIES = 0.25, 20, 3

ONES = {
    "one": "ein",
    "two": "zwei",
    "three": "drei",
    "four": "vier",
    "five": "fünf",
    "six": "sechs",
    "seven": "sieben",
    "eight": "acht",
    "nine": "neun",
}
TENS = {
    "twenty": "zwanzig",
    "thirty": "dreißig",
    "forty": "vierzig",
    "fifty": "fünfzig",
    "sixty": "sechzig",
    "seventy": "siebzig",
    "eighty": "achtzig",
    "ninety": "neunzig",
}
LARGE = TENS | {f"{ten}-{one}": f"{ONES[one]}und{TENS[ten]}" for ten, one in product(TENS, ONES)}
PLURALS = {english: german for english, german in (ONES | LARGE).items() if english != "one"}
QUALIFIERS = [
    ("About", "Etwa"),
    ("Around", "Rund"),
    ("Roughly", "Ungefähr"),
    ("Almost", "Fast"),
    ("Nearly", "Fast"),
    ("Over", "Über"),
    ("More than", "Mehr als"),
    ("At least", "Mindestens"),
]

_COMPOUND = re.compile(rf"\b({'|'.join(TENS)})[- ]({'|'.join(ONES)})\b")
_HYPHENATED = re.compile(r"[\w-]+")
_ENDING = re.compile("e[mnrs]?$")


def keeps_spelled_numbers(source: str, target: str) -> bool:
    numbers = map("-".join, _COMPOUND.findall(source.lower()))
    return all(LARGE[number] in target.lower() for number in numbers)


def with_a_capital(target: str) -> str:
    """The model reads lower case, so it cannot tell which translations start without a capital."""
    first = target.split()[0].rstrip(",.!?")
    return target[0].upper() + target[1:] if first.isalpha() and first.islower() else target


def with_other_numbers(
    pairs: Sequence[Pair], chance: random.Random, numbers: Sequence[str] = tuple(LARGE)
) -> Iterator[Pair]:
    """The short sentences that spell one number, each with one of `numbers` in its place."""
    for source, target in pairs:
        found = [word for word in _HYPHENATED.findall(source.lower()) if word in PLURALS]
        if len(found) != 1 or len(source) > SHORT_SENTENCE:
            continue
        [old] = found
        if _HYPHENATED.findall(target.lower()).count(PLURALS[old]) == 1:
            new = chance.choice(numbers)
            typed = new.replace("-", " ") if chance.random() < WITHOUT_HYPHEN else new
            yield _replaced(source, old, typed), _replaced(target, PLURALS[old], LARGE[new])


def _replaced(text: str, old: str, new: str) -> str:
    def replacement(word: re.Match[str]) -> str:
        if word[0].lower() != old:
            return word[0]
        return new.capitalize() if word[0][0].isupper() else new

    return _HYPHENATED.sub(replacement, text)


def with_qualifiers(pairs: Sequence[Pair], chance: random.Random) -> Iterator[Pair]:
    """The sentences that start with a large number, each with a word such as "about" before it."""
    for source, target in pairs:
        number = LARGE.get(source.split()[0].lower())
        if number and target.lower().startswith(f"{number} "):
            english, german = chance.choice(QUALIFIERS)
            yield f"{english} {_uncapitalised(source)}", f"{german} {_uncapitalised(target)}"


def _uncapitalised(text: str) -> str:
    return text[0].lower() + text[1:]


def single_words(pairs: Sequence[Pair]) -> dict[str, str]:
    """Each English word's likeliest German one, unless that goes far better with another."""
    translations = defaultdict[str, dict[str, float]](dict)
    best_of_german = defaultdict[str, float](float)
    for english, german, dice in _dice_coefficients(pairs):
        translations[english][german] = dice
        best_of_german[german] = max(best_of_german[german], dice)

    words, not_nouns = {}, Dictionary(pairs).small
    for english, options in translations.items():
        german = max(options, key=options.__getitem__)
        if options[german] >= LEAST_SHARE_OF_BEST * best_of_german[german]:
            stem = _ENDING.sub("", german)  # an adjective that stands alone has no ending
            words[english] = stem if stem in options and stem in not_nouns else german
    return words


def _dice_coefficients(pairs: Sequence[Pair]) -> Iterator[tuple[str, str, float]]:
    sources = _content_words([source for source, _ in pairs])
    targets = _content_words([target for _, target in pairs])
    english_counts = Counter(word for words in sources for word in words)
    german_counts = Counter(word for words in targets for word in words)
    together = Counter[tuple[str, str]]()
    for source, target in zip(sources, targets, strict=True):
        together.update(product(source, target))
    for (english, german), count in together.items():
        dice = 2 * count / (english_counts[english] + german_counts[german])
        if count >= LEAST_TOGETHER and dice >= LEAST_DICE:
            yield english, german, dice


def _content_words(texts: list[str]) -> list[list[str]]:
    sentences = [sorted(set(WORD.findall(text.lower()))) for text in texts]
    counts = Counter(word for words in sentences for word in words).most_common()
    content = {word for word, count in counts[FUNCTION_WORDS:] if count >= LEAST_TOGETHER}
    return [[word for word in words if word in content] for words in sentences]


def mixed(given: Sequence[Pair]) -> list[Pair]:
    pairs = [(source, with_a_capital(in_modern_german(target))) for source, target in given]
    pairs = [pair for pair in pairs if keeps_spelled_numbers(*pair)]
    distinct, chance = list(dict.fromkeys(pairs)), random.Random(0)
    words = single_words(distinct) | LARGE
    alone = {english.capitalize(): german.capitalize() for english, german in words.items()}
    labels = dict(Corpus([LABELS]))
    for _ in range(COPIES):
        pairs += (alone | labels).items()
        pairs += [*labels.items()] * LABEL_COPIES
        pairs += with_other_numbers(distinct, chance)
    chance.shuffle(pairs)
    return pairs


def finishing(mix: Sequence[Pair]) -> list[Pair]:
    """A part of a mixed corpus with far more labels and numbers, for a short last run.

    Round tens are drawn more often, since a model that mostly sees compounds adds ones to them.
    """
    chance = random.Random(1)
    pairs = chance.sample(mix, round(FINISHING_SHARE * len(mix)))
    pairs += list(Corpus([LABELS])) * FINISHING_LABEL_COPIES
    numbers = list(LARGE) + list(TENS) * FINISHING_TENS_COPIES
    spelled = list(with_other_numbers(list(dict.fromkeys(mix)), chance, numbers))
    pairs += spelled
    pairs += with_qualifiers(spelled, chance)
    chance.shuffle(pairs)
    return pairs


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("corpora", nargs="+", type=Path, help="TSV files of English, then German")
    parser.add_argument("--output", required=True, type=Path, help="a TSV file")
    parser.add_argument("--finishing", action="store_true", help="turn a mix into a short last one")
    options = parser.parse_args()
    for path in options.corpora:
        if not path.is_file():
            parser.error(f"{path}: no such file")

    given = [pair for path in options.corpora for pair in Corpus([path])]
    pairs = finishing(given) if options.finishing else mixed(given)
    with replacing(options.output) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(f"{source}\t{target}\n" for source, target in pairs)
    print(f"{options.output}: {len(pairs):,} pairs")


if __name__ == "__main__":
    main()
