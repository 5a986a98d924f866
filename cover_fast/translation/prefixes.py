"""Completing a translation that a person has begun to type."""

import re
from itertools import islice
from typing import NamedTuple

from cover_fast.text.sentences import sentence_ends
from cover_fast.text.spans import find_spans
from cover_fast.text.tokenizer import SPACE_MARK
from cover_fast.translation.planning import Plan, normalized

_MAX_COMPLETIONS = 12


class Begun(NamedTuple):
    """What is left to translate of a line, and what has been typed of its first segment."""

    plan: Plan
    typed: str


def begin(plan: Plan, prefix: str, language: str) -> Begun:
    """The prefix's finished sentences stand for as many of the line's, and are kept as they are."""
    prefix = normalized(prefix)
    if not prefix.strip():
        return Begun(plan, "")
    if not plan.segments:
        return Begun(plan if plan.gaps[0].startswith(prefix) else Plan("", [], [prefix]), "")
    firsts = [i for i, segment in enumerate(plan.segments) if not segment.continues]
    ends = sentence_ends(prefix, language, list(find_spans(prefix)))[: len(firsts) - 1]
    ends = [end for end in ends if prefix[end:].strip()]
    done, rest = firsts[len(ends)], prefix[ends[-1] :] if ends else prefix
    typed = rest.lstrip()
    head = prefix[: len(prefix) - len(typed)]
    if not done and (gap := plan.gaps[0].strip()):  # such as the number of an item in a list
        typed = "" if gap.startswith(typed.rstrip()) else typed.removeprefix(gap).lstrip()
        head = plan.gaps[0]
    return Begun(Plan(plan.text, plan.segments[done:], [head, *plan.gaps[done + 1 :]]), typed)


def completions(ids: list[int], pieces: list[str]) -> list[list[int]]:
    """`ids`, and their variants whose last token runs on.

    "Bahn" is a token, but the model spells "Bahnhof" as another one, and would not add "hof".
    """
    found, tail = list[tuple[int, int]](), ""
    for first in reversed(range(len(ids))):
        tail = pieces[ids[first]] + tail
        longer = (i for i, x in enumerate(pieces) if x.startswith(tail) and x != tail)
        found += [(i, first) for i in islice(longer, _MAX_COMPLETIONS) if pieces[i][0] != "<"]
        if tail.startswith(SPACE_MARK):
            break
    # Sentencepiece numbers its tokens from the frequent to the rare.
    return [ids] + [[*ids[:first], i] for i, first in sorted(found)[:_MAX_COMPLETIONS]]


def starting_with(typed: str, text: str) -> str:
    """`text`, whose start is `typed` but for case and spacing, with that start as it was typed."""
    count = len("".join(typed.split()))
    start = re.match(rf"(?:\s*\S){{0,{count}}}", text)
    rest = text[start.end() :] if start else ""
    return (
        typed + rest.lstrip()
        if typed[-1].isspace() and rest[:1].isalnum()
        else typed.rstrip() + rest
    )
