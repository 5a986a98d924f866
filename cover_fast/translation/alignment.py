"""Which words of a translation come from which words of its source.

Words are what spaces separate. Spacing is all that masking and restoring change besides the spans,
so a place in a text is found by counting its other characters.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from cover_fast.text.tokenizer import Tokenizers
from cover_fast.translation.planning import Plan, normalized
from cover_fast.translation.segment import Segment

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Attended(NamedTuple):
    """A segment's ids, those of its translation, that text, and the attention between the ids."""

    source: Sequence[int]
    target: list[int]
    text: str
    attention: "NDArray[Any]"


class _Word(NamedTuple):
    """A word of masked text: its tokens, its characters once restored, and its placeholder."""

    tokens: slice
    characters: range
    placeholder: str


def align(
    line: str, plan: Plan, parts: Sequence[Attended], tokenizers: Tokenizers
) -> list[tuple[int, int]]:
    """Copied text is aligned with its original, and another word with the most attended one."""
    source_words = [
        i for i, word in enumerate(line.split()) for _ in range(_size(normalized(word)))
    ]
    output = plan.joined([part.text for part in parts])
    target_words = [i for i, word in enumerate(output.split()) for _ in word]
    pairs = set[tuple[int, int]]()

    def link(source: range, target: range, is_copy: bool) -> None:
        words = source_words[source.start : source.stop], target_words[target.start : target.stop]
        if is_copy and len(source) == len(target):
            pairs.update(zip(*words, strict=False))
        elif min(map(len, sets := [set(x) for x in words])) <= 10:  # or a typed paragraph
            pairs.update(product(sets[0], sets[1]))

    done = s = t = 0
    for i, gap in enumerate(plan.gaps):
        start = plan.segments[i].start if i < len(parts) else len(plan.text)
        copied = _size(plan.text[done:start])
        link(range(s, s := s + copied), range(t, t := t + _size(gap)), is_copy=True)
        if i < len(parts):
            for found in _links(plan.segments[i], parts[i], tokenizers, s, t):
                link(*found)
            done = plan.segments[i].end
            s, t = s + _size(plan.text[start:done]), t + _size(parts[i].text)
    return sorted(pairs)


def _links(
    segment: Segment, part: Attended, tokenizers: Tokenizers, s: int, t: int
) -> Iterator[tuple[range, range, bool]]:
    groups = tokenizers.source.word_groups(part.source)
    sizes = {x: _size(filler.source) for x, filler in segment.fillers.items()}
    masked = tokenizers.source.split_words(normalized(segment.text))
    source = list(_words(zip(groups, masked, strict=False), sizes, s))
    groups = tokenizers.target.word_groups(part.target)
    decoded = tokenizers.target.decode_all([part.target[group] for group in groups])
    sizes = {x: _size(filler.text) for x, filler in segment.fillers.items()}
    originals = {word.placeholder: word for word in source}
    plain = [word for word in source if not word.placeholder] or source
    for word in _words(zip(groups, decoded, strict=True), sizes, t):
        if word.placeholder:
            yield originals[word.placeholder].characters, word.characters, True
        elif plain and word.characters.start < t + _size(part.text):
            weights = part.attention[word.tokens].sum(0).tolist()
            best = max(plain, key=lambda candidate: sum(weights[candidate.tokens]))
            yield best.characters, word.characters, False


def _words(words: Iterator[tuple[slice, str]], sizes: dict[str, int], at: int) -> Iterator[_Word]:
    for tokens, word in words:
        size = sum(sizes.get(character, 1) for character in "".join(word.split()))
        yield _Word(tokens, range(at, at := at + size), word[0] if word[:1] in sizes else "")


def _size(text: str) -> int:
    return sum(map(len, text.split()))
