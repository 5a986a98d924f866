"""A model's scores on the validation corpus."""

from collections.abc import Iterable

import torch
from sacrebleu import CHRF

from cover_fast.decoding.engine import Engine
from cover_fast.evaluation.bleu import bleu_against, tokenizer_for
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.text.tokenizer import Tokenizers, clean
from cover_fast.training.batches import Batches
from cover_fast.training.checkpoint import Validation
from cover_fast.training.pairs import Encoded, Pairs


class Validator:
    def __init__(self, encoded: Iterable[Encoded], tokenizers: Tokenizers, tokens: int) -> None:
        encoded = list(encoded)
        self._pairs, self._target = Pairs.hold(encoded), tokenizers.target
        self._batches = Batches(self._pairs.lengths, tokens, per_step=1, seed=0).of_epoch(0)
        self._sources = [source for _, source, _ in encoded]
        self._references = [clean(pair[1]) for pair, _, _ in encoded]
        self._bleu = bleu_against([self._references], tokenizer_for(self._references))
        self._chrf = CHRF(references=[self._references])

    @torch.no_grad()
    def __call__(self, model: Seq2Seq, step: int) -> Validation:
        training, device = model.training, model.embedding.weight.device
        model.eval()
        tokens = [self._pairs.target_tokens(rows) for rows in self._batches]
        losses = [float(model.loss(*self._pairs.padded(rows, device))) for rows in self._batches]
        model.train(training)
        loss = sum(n * mean for n, mean in zip(tokens, losses, strict=True)) / sum(tokens)
        found = Engine(model).search(self._sources, beam_size=1)
        texts = [self._target.decode(best[0].tokens) for best in found]
        right = sum(text == truth for text, truth in zip(texts, self._references, strict=True))
        return Validation(
            step=step,
            loss=loss,
            bleu=self._bleu.corpus_score(texts, None).score,
            chrf=self._chrf.corpus_score(texts, None).score,
            accuracy=100 * right / len(texts),
        )
