import numpy as np

from cover_fast import ModelConfig
from cover_fast.training import lexicon
from cover_fast.training.pairs import Pairs


def test_a_token_brings_its_translation_and_not_what_is_in_every_sentence(monkeypatch):
    sources = np.random.default_rng(0).integers(10, 50, (400, 4)).tolist()
    pairs = Pairs.hold((None, source, [4, 5, *(t + 50 for t in source)]) for source in sources)
    config = ModelConfig(source_vocab_size=50, target_vocab_size=100)
    whole = lexicon.build_shortlist(pairs, config, frequent=1, per_token=1)
    assert whole.frequent.tolist() == [4]
    assert whole.candidates([12, 31, 7]) == [3, 4, 62, 81]

    monkeypatch.setattr(lexicon, "_MAX_CELLS", 500)
    in_parts = lexicon.build_shortlist(pairs, config, frequent=1, per_token=1)
    assert in_parts.translations.equal(whole.translations)
