"""Flair's tagger and language model: trained on our layers, saved, loaded, and timed frozen."""

import logging
import string
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import torch
import torch.nn.functional as F
from flair.data import Dictionary, Sentence
from flair.embeddings import FlairEmbeddings, StackedEmbeddings
from flair.file_utils import load_torch_state
from flair.models import LanguageModel, SequenceTagger

from cover_fast import LSTM, CoveREncoder, accelerate, restore

logging.getLogger("flair").setLevel(logging.ERROR)


def dictionary_of(items: list[str]) -> Any:
    dictionary = Dictionary()
    for item in items:
        dictionary.add_item(item)
    return dictionary


def new_language_model(size: int, *, forward: bool = True) -> Any:
    return LanguageModel(dictionary_of(list(string.printable)), forward, size, nlayers=1)


def new_tagger(character_size: int, size: int) -> Any:
    models = [new_language_model(character_size, forward=way) for way in (True, False)]
    embeddings = StackedEmbeddings([FlairEmbeddings(model) for model in models])
    tags = dictionary_of(["DET", "NOUN", "VERB"])
    return SequenceTagger(embeddings, tags, "pos", hidden_size=size)


def train(name: str, model: Any, loss: Callable[[], torch.Tensor]) -> None:
    optimizer = torch.optim.Adam(model.train().parameters(), lr=5e-3)

    def step() -> float:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value.item()

    common.check_learning(name, step, steps=60)
    model.eval()


def predict(tagger: Any, lines: list[str]) -> list[Any]:
    sentences = [Sentence(line) for line in lines]
    tagger.predict(sentences, mini_batch_size=32)
    return [label for sentence in sentences for label in sentence.get_labels("pos")]


def check_tagger(path: Path, *, convolutions: bool) -> None:
    tagger, lines = accelerate(new_tagger(32, 32)), common.made_up_sentences(16)
    if convolutions:
        tagger.rnn = CoveREncoder.from_lstm(tagger.rnn)
    assert isinstance(tagger.rnn, LSTM)
    sentences = [Sentence(line) for line in lines]
    for sentence in sentences:
        for token, tag in zip(sentence, ["DET", "NOUN", "VERB", "DET", "NOUN"], strict=True):
            token.add_label("pos", tag)
    name = f"Flair's tagger on {type(tagger.rnn).__name__}"
    train(name, tagger, lambda: tagger.forward_loss(sentences)[0])
    tagger.save(path)

    if convolutions:
        state = load_torch_state(str(path))
        weights = state["state_dict"]
        state["state_dict"] = {key: x for key, x in weights.items() if ".convs." not in key}
        loaded = restore(SequenceTagger.load(state), weights)
    else:
        loaded = SequenceTagger.load(path)
    for before, after in zip(predict(tagger, lines), predict(loaded, lines), strict=True):
        assert before.value == after.value
        assert abs(before.score - after.score) < 1e-4


def check_language_model(path: Path, *, convolutions: bool) -> None:
    model, lines = accelerate(new_language_model(64)), common.made_up_sentences(16, clauses=2)
    if convolutions:
        model.rnn = CoveREncoder.from_lstm(model.rnn, causal=True)
    ids = torch.tensor([model.dictionary.get_idx_for_items(list(line[:50])) for line in lines]).T

    def loss() -> torch.Tensor:
        scores, _, _ = model(ids[:-1], model.init_hidden(len(lines)))
        return F.cross_entropy(scores.flatten(0, 1), ids[1:].flatten())

    train(f"Flair's language model on {type(model.rnn).__name__}", model, loss)
    model.save(path)

    if convolutions:
        state = load_torch_state(str(path))
        weights = state.pop("state_dict")
        loaded = restore(LanguageModel(**state), weights, causal=True).eval()
    else:
        loaded = LanguageModel.load_language_model(path)
    before, after = (m.calculate_perplexity(lines[0]) for m in (model, loaded))
    assert abs(before / after - 1) < 1e-4


def time_tagger() -> None:
    tagger, lines = new_tagger(1024, 256).eval(), common.sentences_to_time()
    common.race("Flair's tagger, 32 sentences at once", tagger, lambda m: predict(m, lines), 5)

    def one_by_one(model: Any) -> list[Any]:
        return [predict(model, [line]) for line in lines[:8]]

    common.race("Flair's tagger, 8 sentences one by one", tagger, one_by_one, 5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for convolutions in False, True:
            check_tagger(Path(folder, "tagger.pt"), convolutions=convolutions)
            check_language_model(Path(folder, "language.pt"), convolutions=convolutions)
    time_tagger()
