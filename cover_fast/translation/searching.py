"""From segments to requests for the engine, and from its hypotheses to text."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cover_fast.config import END, UNKNOWN
from cover_fast.decoding.engine import Engine
from cover_fast.decoding.hypothesis import Hypothesis, attention_array
from cover_fast.decoding.options import MAX_BEAM_SIZE, Request
from cover_fast.text.tokenizer import SPACE_MARK, Tokenizers
from cover_fast.translation.prefixes import completions, starting_with
from cover_fast.translation.repair import has_run_on, repaired_start
from cover_fast.translation.result import Candidate
from cover_fast.translation.segment import Segment

Options = dict[str, Any]
Found = list[list[Candidate]]

_DEFAULT_BEAM_SIZE = 5
_DIGIT = re.compile(r"^<0x3\d>$|^(?!<0x..>).*\d")


@dataclass(slots=True)
class Job:
    """A segment of a line, its ids, and what has been typed of its translation."""

    line: int
    segment: Segment
    source: list[int]
    typed: str = ""
    start: Sequence[int] = ()  # the ids with which a second try starts
    stream: int = 0  # tells its random numbers from those of other segments


class Searcher:
    """Gives each job candidates that are not blank and, in a search, differ in their text.

    Only a model whose folder has a `min_length` of 0, as a converted one has, may say nothing.
    """

    def __init__(self, engine: Engine, tokenizers: Tokenizers) -> None:
        self._engine, self._tokenizers = engine, tokenizers

    def search(self, jobs: Sequence[Job], options: Options) -> Found:
        count, beam = options.get("n_best", 1), options.get("beam_size", _DEFAULT_BEAM_SIZE)
        if count == 1:
            return self._not_blank(self._beam_search, jobs, options)
        self._beam_search([], options)  # refuses an n_best that is above the beam
        # The whole beam comes for free, unless n_best decides when a search stops.
        wanted = beam if self._engine._settings.ending == "all" else count
        found = self._not_blank(self._beam_search, jobs, options | {"n_best": wanted})
        # Hypotheses can share a text, so a wider beam makes up the number. The best stays the same.
        if short := [i for i, best in enumerate(found) if len(best) < count]:
            wider = min(3 * beam, MAX_BEAM_SIZE)
            options = options | {"n_best": wider, "beam_size": wider}
            again = self._not_blank(self._beam_search, [jobs[i] for i in short], options)
            for i, more in zip(short, again, strict=True):
                top = found[i][0].hypothesis.score
                found[i] = _distinct(found[i] + [x for x in more if x.hypothesis.score <= top])
        return [best[:count] for best in found]

    def best_texts(self, sentences: list[str], options: Options) -> list[str]:
        """For sentences with no spans and no prefix. A text may be blank."""
        if not sentences:
            return []
        source, target = self._tokenizers
        options = {name: x for name, x in options.items() if name != "replace_unknown"}
        options["suppress_tokens"] = [
            *options.get("suppress_tokens", ()),
            *self._reserved,
            *self._digits,
        ]
        found = self._engine.search(
            list(map(source.ended, source.encode_all(sentences))), **options
        )
        return target.decode_all([best[0].tokens for best in found])

    def sample(self, jobs: Sequence[Job], options: Options) -> Found:
        return self._not_blank(self._draw, jobs, options, least=options["count"])

    def attended(self, job: Job, hypothesis: Hypothesis) -> Hypothesis:
        """The same tokens again, with their attention."""
        request, length = Request(job.source, hypothesis.tokens), max(len(hypothesis.tokens), 1)
        options: Options = {"max_length": length, "min_length": 0, "return_attention": True}
        return self._engine.search([request], beam_size=1, **options)[0][0]

    def _not_blank(
        self,
        run: Callable[[Sequence[Job], Options], Found],
        jobs: Sequence[Job],
        options: Options,
        least: int = 1,
    ) -> Found:
        found = run(jobs, options)
        if blank := [i for i, best in enumerate(found) if len(best) < least]:
            barred = [*options.get("suppress_tokens", ()), *self._invisible]
            stricter = {"suppress_tokens": barred, "min_length": options.get("min_length") or 1}
            for i, more in zip(
                blank, run([jobs[i] for i in blank], options | stricter), strict=True
            ):
                found[i] = found[i] + more[: least - len(found[i])] if found[i] else more
        return found

    def _beam_search(self, jobs: Sequence[Job], options: Options) -> Found:
        found = self._run(self._engine.search, jobs, options, complete=True)
        found = [best if len(best) < 2 else _distinct(best) for best in found]
        run_on = [
            i
            for i, (job, best) in enumerate(zip(jobs, found, strict=True))
            if job.segment.fillers and best and not job.typed
            if has_run_on(job.segment.text, len(job.source), best[0].hypothesis, best[0].text)
        ]
        if run_on and self._engine.config.attention and options.get("max_length") is None:
            again = self._second_tries([jobs[i] for i in run_on], options)
            for i, best in zip(run_on, again, strict=True):
                if best and best[0].terms < found[i][0].terms:
                    found[i] = _distinct(best)
        return found

    def _second_tries(self, jobs: list[Job], options: Options) -> Found:
        source_ids, target_ids = (tokenizer.placeholders for tokenizer in self._tokenizers)
        barred = [*options.get("suppress_tokens", ()), *self._digits, UNKNOWN]
        size = options.get("no_repeat_ngram_size", 0)
        drafts = self._engine.search(
            [job.source for job in jobs],
            suppress_tokens=barred,
            no_repeat_ngram_size=size,
            return_attention=True,
        )
        started = []
        for job, (draft,) in zip(jobs, drafts, strict=True):
            fillers, paired = job.segment.fillers, set().union(*job.segment.brackets())
            start = repaired_start(
                draft.tokens,
                attention_array(draft),
                required={target_ids[x]: job.source.index(source_ids[x]) for x in fillers},
                brackets=[target_ids[x] for x in fillers if x in paired],
                reserved=self._reserved,
                pieces=self._pieces,
            )
            ngrams = list(zip(*(start[i:] for i in range(size)), strict=False))
            started.append(replace(job, start=start) if len(set(ngrams)) == len(ngrams) else job)
        return self._run(self._engine.search, started, options, complete=False)

    def _draw(self, jobs: Sequence[Job], options: Options) -> Found:
        return self._run(self._engine.sample, jobs, options, complete=False)

    def _run(
        self,
        engine: Callable[..., list[list[Hypothesis]]],
        jobs: Sequence[Job],
        options: Options,
        complete: bool,
    ) -> Found:
        """With `complete`, a prefix that ends inside a word becomes several requests."""
        target, barred = self._tokenizers.target, options.get("suppress_tokens", ())
        # The second group holds the jobs whose prefixes have digits of their own.
        groups: tuple[list[tuple[int, Any]], ...] = [], []
        for i, job in enumerate(jobs):
            if not (job.segment.fillers or job.typed or job.stream):
                groups[0].append((i, job.source))
                continue
            request = self._request(job, options)
            group = groups[not self._digits.isdisjoint(request.prefix)]
            group.append((i, request))
            if complete and request.prefix and not job.typed[-1].isspace():
                for prefix in completions(list(request.prefix), self._pieces)[1:]:
                    if self._may_complete(prefix, options):
                        group.append((i, request._replace(prefix=prefix)))

        options, asked_attention = dict(options), options.get("return_attention")
        if copying := options.pop("replace_unknown", False):
            if not self._engine.config.attention:
                raise ValueError("replace_unknown needs a model with attention, and this has none")
            options["return_attention"] = True
        found: Found = [[] for _ in jobs]
        for group, digits in zip(groups, (self._digits, ()), strict=True):
            if jobs and not group:  # with no jobs at all, the engine still checks the options
                continue
            suppressed = [*barred, *self._reserved, *digits]
            results = engine([x for _, x in group], **options | {"suppress_tokens": suppressed})
            texts = iter(target.decode_all([x.tokens for best in results for x in best]))
            for (i, _), best in zip(group, results, strict=True):
                for hypothesis in best:
                    text = next(texts)
                    if copying and UNKNOWN in hypothesis.tokens:
                        text = self._with_copies(jobs[i], hypothesis)
                    if copying and not asked_attention:
                        hypothesis = replace(hypothesis, attention=None)
                    text = self._restored(jobs[i], text)
                    if text or not (hypothesis.tokens or self._engine._settings.min_length):
                        found[i].append(Candidate(text, hypothesis))
        return found

    def _with_copies(self, job: Job, hypothesis: Hypothesis) -> str:
        """Its text, with the most attended source word in the place of each unknown token."""
        words, tokens = self._tokenizers.source.originals(job.segment.text), hypothesis.tokens
        attention: Any = attention_array(hypothesis)
        rows = (attention[i, : len(words)] for i, token in enumerate(tokens) if token == UNKNOWN)
        return self._tokenizers.target.decode_copying(tokens, (words[x.argmax()] for x in rows))

    def _request(self, job: Job, options: Options) -> Request:
        target, segment = self._tokenizers.target, job.segment
        ids, prefix = target.placeholders, list(job.start)
        if job.typed:
            typed = segment.mask(job.typed, unfinished=True)
            prefix = target.encode(typed.capitalize() if segment.capitals else typed)
        required = [ids[placeholder] for placeholder in segment.fillers]
        self._check(job, prefix, required, options)
        brackets = [(ids[opening], ids[closing]) for opening, closing in segment.brackets()]
        return Request(job.source, prefix, required, brackets, stream=job.stream)

    def _check(self, job: Job, prefix: list[int], required: list[int], options: Options) -> None:
        """The engine would refuse these too, but knows nothing of lines and text."""
        where, most = f"line {job.line}", options.get("max_length")
        length = len(prefix) + len(set(required) - set(prefix))
        if most is not None and length > most >= 1:
            needs = ["target prefix"] * bool(prefix) + ["protected spans"] * bool(required)
            raise ValueError(
                f"{where} needs {length} tokens for its {' and its '.join(needs)}, "
                f"over max_length, {most}"
            )
        if barred := set(prefix).intersection(options.get("suppress_tokens", ())):
            raise ValueError(
                f"the target prefix of {where} holds the token {min(barred)}, "
                f"{self._pieces[min(barred)]!r}, which suppress_tokens bars"
            )

    def _may_complete(self, prefix: list[int], options: Options) -> bool:
        token = prefix[-1]
        if options.get("no_repeat_ngram_size") and token in prefix[:-1]:
            return False
        barred = *options.get("suppress_tokens", ()), *self._reserved
        return token > END and token not in barred and token not in self._digits

    def _restored(self, job: Job, output: str) -> str:
        segment = job.segment
        if segment.continues and output and not segment.capitals:
            first = output.split()[0].rstrip(",").lower()
            if self._tokenizers.target.has(SPACE_MARK + first):
                output = output[0].lower() + output[1:]
        text = segment.restore(output)
        return starting_with(job.typed, text) if job.typed else text

    @functools.cached_property
    def _pieces(self) -> list[str]:
        return self._tokenizers.target.pieces(range(len(self._tokenizers.target)))

    @functools.cached_property
    def _reserved(self) -> list[int]:
        """The placeholders; and the unknown token, which such a model never needs."""
        placeholders = self._tokenizers.target.placeholders
        return [*placeholders.values(), UNKNOWN] if placeholders else []

    @functools.cached_property
    def _digits(self) -> frozenset[int]:
        """Where numbers travel as placeholders, a digit from the model would be invented."""
        pieces = self._pieces if self._tokenizers.target.placeholders else []
        return frozenset(i for i, piece in enumerate(pieces) if _DIGIT.search(piece))

    @functools.cached_property
    def _invisible(self) -> list[int]:
        return self._tokenizers.target.invisible()


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    """Best first, and each text once."""
    by_text: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.hypothesis.score):
        by_text.setdefault(candidate.text, candidate)
    return list(by_text.values())
