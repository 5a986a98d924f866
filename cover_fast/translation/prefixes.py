"""Which of a line's segments a typed prefix has finished, and what it has begun of the next.

A dot in the prefix may end a sentence, or an abbreviation such as the "3." of "am 3. Mai". A folder
does not name its target language, and a list of abbreviations is never complete. So the model
judges each such place: which reading of the words around it does it find likelier?
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cover_fast.decoding.engine import Engine
from cover_fast.decoding.options import Request
from cover_fast.text.characters import normalized
from cover_fast.translation.queries import Query, TargetTokens
from cover_fast.translation.segments import Outline

_POSSIBLE_END = re.compile(r"""[.!?…।؟][^\w\s]*+(?:</\w+>)*+(?=\s|<\w)|[。！？]|(?=\r?\n)""")  # noqa: RUF001
_FIRST_WORDS = re.compile(r"(?:\s*+\S++){1,3}")
_MAX_JUDGED_ENDS = 8  # in one segment; the last of them is taken to be its end


class Begun(NamedTuple):
    """What is left to translate of a line. Its first gap holds what has been finished."""

    outline: Outline
    queries: list[Query]


@dataclass(frozen=True)
class PrefixReader:
    engine: Engine
    target: TargetTokens

    def __call__(self, outline: Outline, queries: list[Query], prefix: str) -> Begun:
        typed = normalized(prefix)
        if not queries:
            whole = outline.gaps[0] if outline.gaps[0].startswith(typed) else typed
            return Begun(Outline.copying(whole, outline.plain), [])
        head, done = "", 0
        while True:
            gap, typed = _past_gap(outline.gaps[done], typed)
            head += gap
            end = self._end_of_first(queries[done : done + 2], typed)
            if end is None:
                break
            head, typed = head + typed[:end], typed[end:]
            done += 1
        first = self.target.with_typed(queries[done], typed) if typed else queries[done]
        left = Outline(outline.plain, outline.segments[done:], [head, *outline.gaps[done + 1 :]])
        return Begun(left, [first, *queries[done + 1 :]])

    def _end_of_first(self, queries: Sequence[Query], typed: str) -> int | None:
        """Where `typed` passes from the first query's translation to the second's, if it does."""
        if len(queries) < 2:
            return None
        current, following = queries
        for count, end in enumerate(_possible_ends(typed, following), start=1):
            words = _FIRST_WORDS.match(typed, end)
            if words is None:
                return None
            if count == _MAX_JUDGED_ENDS or typed.startswith(("\n", "\r\n"), end):
                return end
            # With the space after them, if one shows that the last of these words is finished.
            begun = typed[: words.end() + 1]
            ending = self._log_prob_of_whole(current, typed[:end])
            ending += self._log_prob_of_start(following, begun[end:].lstrip())
            if ending > self._log_prob_of_start(current, begun):
                return end
        return None

    def _log_prob_of_whole(self, query: Query, typed: str) -> float:
        prefix = self.target.with_typed(query, typed).prefix
        return self.engine.score([query.source], [prefix])[0]

    def _log_prob_of_start(self, query: Query, typed: str) -> float:
        """A word that is only begun counts as its likeliest completion."""
        query = self.target.with_typed(query, typed)
        greedy = self.engine.search_options(beam_size=1, min_length=0)
        log_probs = []
        for prefix in [query.prefix, *self.target.completions(query, greedy)]:
            options = replace(greedy, max_length=len(prefix) or 1)
            [[best]] = self.engine.run([Request(query.source, prefix)], options)
            log_probs.append(best.log_prob)
        return max(log_probs)


def _possible_ends(typed: str, following: Query) -> Iterator[int]:
    """After a full stop; and if a sentence was cut for its many spans, before the next one."""
    ends = {match.end() for match in _POSSIBLE_END.finditer(typed)}
    if following.segment.continues:
        for filler in list(following.segment.masked.fillers.values())[:1]:
            ends.update(x.start() for x in re.finditer(rf"\s?{re.escape(filler.text)}", typed))
    return iter(sorted(ends - {0}))


def _past_gap(gap: str, typed: str) -> tuple[str, str]:
    """The text before a segment, as it was typed if it was, and what is typed after it.

    The gap may hold more than spaces, such as the number of an item in a list.
    """
    copied, rest = gap.strip(), typed.lstrip()
    spaces = typed[: len(typed) - len(rest)]
    if copied and not rest.startswith(copied):
        is_begun = copied.startswith(rest.rstrip())
        return spaces + gap.lstrip() if spaces else gap, "" if is_begun else rest
    after = rest.removeprefix(copied).lstrip()
    if copied and not after:
        return spaces + gap.lstrip(), ""
    return typed[: len(typed) - len(after)], after
