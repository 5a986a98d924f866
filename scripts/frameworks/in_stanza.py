"""Stanza's lemmatizer: trained on our layers, saved, loaded, and timed frozen."""

import logging
import string
import tempfile
from pathlib import Path
from typing import Any

import common
import torch
from stanza import Document
from stanza.models import charlm, lemmatizer
from stanza.models.common.char_model import CharacterLanguageModel
from stanza.models.common.vocab import CharVocab
from stanza.models.lemma.data import DataLoader
from stanza.models.lemma.trainer import Trainer

from cover_fast import LSTM, CoveREncoder, accelerate, restore

logging.getLogger("stanza").setLevel(logging.ERROR)

LEMMAS = {f"{noun}s": noun for noun in common.NOUNS} | {f"{v}ed": v for v in common.VERBS}


def new_lemmatizer(lemmas: dict[str, str], *flags: str) -> tuple[Any, Any]:
    """A trainer, and the words as its batch."""
    settings = lemmatizer.parse_args(["--shorthand", "en_test", *flags])
    words = [{"id": 1, "text": w, "lemma": lemma, "upos": "X"} for w, lemma in lemmas.items()]
    batches = DataLoader(Document([[word] for word in words]), len(words), settings)
    settings["vocab_size"] = batches.vocab["char"].size
    settings["pos_vocab_size"] = batches.vocab["pos"].size
    return Trainer(args=settings, vocab=batches.vocab, device="cpu"), batches[0]


def check_lemmatizer(path: Path, *, convolutions: bool) -> None:
    trainer, batch = new_lemmatizer(LEMMAS, "--lr", "3e-3")
    model = accelerate(trainer.model)
    if convolutions:
        model.encoder = CoveREncoder.from_lstm(model.encoder)
        trainer.optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    assert isinstance(model.encoder, LSTM)
    name = f"Stanza's lemmatizer on {type(model.encoder).__name__}"
    common.check_learning(name, lambda: trainer.update(batch), steps=100)
    trainer.save(str(path))

    loaded = Trainer(model_file=str(path), device="cpu")
    if convolutions:
        restore(loaded.model, torch.load(path)["model"])
    assert loaded.predict(batch) == trainer.predict(batch)
    assert abs(loaded.update(batch, eval=True) - trainer.update(batch, eval=True)) < 1e-5


def time_character_model() -> None:
    settings = charlm.parse_args(["--shorthand", "en_test"])
    model = CharacterLanguageModel(settings, {"char": CharVocab([list(string.printable)])})
    sentences = [line.split() for line in common.sentences_to_time()]
    name = f"Stanza's character model of {settings['char_hidden_dim']}, 32 sentences"
    common.race(name, model, lambda m: m.build_char_representation(sentences), 5)


def time_lemmatizer(path: Path) -> None:
    """Over two character models, which it reads from a file."""
    settings = charlm.parse_args(["--shorthand", "en_test"])
    CharacterLanguageModel(settings, {"char": CharVocab([list(string.printable)])}).save(str(path))
    files = "--charlm_forward_file", str(path), "--charlm_backward_file", str(path)
    words = {word: word for line in common.sentences_to_time() for word in line.split()}
    trainer, batch = new_lemmatizer(words, "--charlm", *files, "--max_dec_len", "10")

    def lemmatize(model: Any) -> Any:
        trainer.model = model
        return trainer.predict(batch)

    name = f"Stanza's lemmatizer over character models, {len(words)} words"
    common.race(name, trainer.model, lemmatize, 5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for convolutions in False, True:
            check_lemmatizer(Path(folder, "lemmatizer.pt"), convolutions=convolutions)
        time_character_model()
        time_lemmatizer(Path(folder, "characters.pt"))
