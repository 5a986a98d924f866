"""What a sample of a corpus tells about its words, in any two languages that write spaces."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from cover_fast.corpus.pairs import Pair
from cover_fast.text.characters import WORD

_MAX_WORD_PAIRS = 6_000_000  # counted to find translations; it bounds the time and the memory
_FUNCTION_WORDS, _NUMERALS = 100, 22


class Dictionary:
    """Its words are in lower case.

    Attributes:
        translations: For a source word, target words with their Dice coefficients.
        content: The source words that are neither rare nor among the most frequent.
        names: The source words that have a capital inside a sentence.
        numerals: The source words that stand where numbers do, such as "three" and "several".
        small: The target words that have no capital inside a sentence.
    """

    def __init__(self, sample: Sequence[Pair]) -> None:
        words = [(WORD.findall(source), WORD.findall(target)) for source, target in sample]
        counts = Counter(word.lower() for source, _ in words for word in source)
        self.translations = _translations(words)
        frequent = [word for word, count in counts.most_common() if count >= 10]
        self.content = set(frequent[min(_FUNCTION_WORDS, len(frequent) // 10) :])
        self.names = _usually(True, (source for source, _ in words))
        self.small = _usually(False, (target for _, target in words))
        self.numerals = _numerals([source.lower().split() for source, _ in sample])


def known_words(sample: Sequence[Pair]) -> frozenset[str]:
    """The source words, as they are written, of which a model can learn a translation.

    A word must be translated twice, or repeated in the target twenty times. So rare names are left
    out, and frequent ones, which the model learns to inflect, are in.
    """
    evidence, forms = Counter[str](), set[str]()
    for source, target in sample:
        words = WORD.findall(source)
        forms.update(words[1:], map(str.lower, words[:1]))
        for word in words:
            evidence[word.lower()] += 1 if word in target else 10
    return frozenset(word for word in forms if evidence[word.lower()] >= 20)


def _translations(words: list[tuple[list[str], list[str]]]) -> dict[str, dict[str, float]]:
    stride = 1 + sum(len(source) * len(target) for source, target in words) // _MAX_WORD_PAIRS
    sources, targets, together = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    for pair in words[::stride]:
        source, target = ({word.lower() for word in side} for side in pair)
        sources.update(source)
        targets.update(target)
        together.update(product(source, target))
    found = defaultdict[str, dict[str, float]](dict)
    for (s, t), count in together.items():
        if count >= 3 and (dice := 2 * count / (sources[s] + targets[t])) >= 0.2:
            found[s][t] = dice
    return dict(found)


def _usually(capital: bool, sentences: Iterator[list[str]]) -> set[str]:
    counts = Counter(word for words in sentences for word in words[1:])
    return {
        word.lower()
        for word, count in counts.items()
        if word[0].isupper() == capital and count > counts[word[0].swapcase() + word[1:]]
    }


def _numerals(sentences: list[list[str]]) -> set[str]:
    """A word ranks by how often, on average, the word after it follows digits."""
    neighbours = Counter(pair for words in sentences for pair in pairwise(words))
    first, second, after_digits = Counter[str](), Counter[str](), Counter[str]()
    for (word, following), count in neighbours.items():
        first[word] += count
        second[following] += count
        after_digits[following] += count * word.isdigit()
    likeness = defaultdict[str, float](float)
    for (word, following), count in neighbours.items():
        if first[word] >= 20 and word.isalpha():
            likeness[word] += count / first[word] * after_digits[following] / second[following]
    ranked = sorted(likeness, key=lambda word: -likeness[word])[:_NUMERALS]
    return {word for word in ranked if likeness[word] > 0.02}
