"""Prefixes, n-best lists, sampling, alignments and ensembles, at the level of text."""

import itertools
import pickle
import shutil

import pytest
import torch
from toy import END, NUMBER_MODEL, SENTENCE_MODEL

from cover_fast import Engine, Translator, store


@pytest.fixture(scope="module")
def translator():
    return Translator.load(SENTENCE_MODEL)


@pytest.mark.parametrize(
    ("source", "prefix", "expected"),
    [
        ("One two three.", None, "Eins zwei drei."),
        ("One two three.", "Eins sechs ", "Eins sechs drei."),
        ("One two three.", "Eins  zw", "Eins  zwei drei."),
        ("One 47 euros six.", "Eins 47", "Eins 47 Euro sechs."),
        ("One 47 euros six.", "Eins 4", "Eins 47 Euro sechs."),
        ("One Okonkwo six.", "Eins Oko", "Eins Okonkwo sechs."),
        ("One <b>two</b> six.", "Eins <b>zw", "Eins <b>zwei</b> sechs."),
        ("One two. Six five. Four.", "Ganz anders. Sechs", "Ganz anders. Sechs fünf. Vier."),
        ("One two. Six five.", "Eins zwei. Se", "Eins zwei. Sechs fünf."),
        ("1. One two.", "1. Ei", "1. Eins zwei."),
        ("ONE TWO SIX.", "EINS ZW", "EINS ZWEI SECHS."),
        ("17", "1", "17"),
        ("", "Eins", "Eins"),
    ],
)
def test_a_prefix_is_completed(translator, source, prefix, expected):
    found = translator.translate(["Six.", source], target_prefixes=["", prefix])
    assert found == ["Sechs.", expected]


def test_a_prefix_may_hold_what_the_model_would_never_write(translator):
    [found] = translator.search(["One two."], target_prefixes=["9 Ñ"], n_best=3)
    assert [x.text[:3] for x in found] == ["9 Ñ"] * 3


def test_rules_that_cannot_all_hold_are_named(translator):
    [token] = translator.tokenizers.target.encode("zwei")
    for options, message in [
        ({"target_prefixes": ["Eins zwei drei"], "max_length": 2}, "line 1 .*prefix.*max_length"),
        (
            {"target_prefixes": ["zwei"], "suppress_tokens": [token]},
            "prefix.*zwei.*suppress_tokens",
        ),
        ({"max_length": 1}, "line 1 needs 2 tokens for its protected spans, over max_length"),
        ({"target_prefixes": ["a", "b"]}, "1 texts, but 2 target_prefixes"),
    ]:
        with pytest.raises(ValueError, match=message):
            translator.translate(["One 4 euros 5 euros."], **options)
    with pytest.raises(TypeError, match="target_prefixes must be a list"):
        translator.translate(["One."], target_prefixes="E")


def test_suppressed_tokens_and_repeated_n_grams(translator):
    barred = translator.tokenizers.target.encode("zwei")
    assert barred[0] not in translator.search(["One two."], suppress_tokens=barred)[0][0].tokens
    line = ["Six two six two six."]
    for size, repeats in (0, True), (2, False):
        [[best]] = translator.search(line, no_repeat_ngram_size=size)
        bigrams = list(itertools.pairwise(best.tokens))
        assert (len(set(bigrams)) < len(bigrams)) == repeats


def test_a_coverage_penalty_lowers_the_score(translator):
    plain, covered = (translator.search(["One two."], coverage_penalty=x)[0][0] for x in (0, 0.5))
    assert covered.text == plain.text
    assert covered.score < plain.score


@pytest.mark.parametrize("line", ["One", "ONE TWO", "One two. Six 5 euros. Eight."])
def test_n_best_texts_differ(translator, line):
    [found] = translator.search([line], n_best=5)
    assert len({x.text for x in found}) == 5
    assert [x.score for x in found] == sorted((x.score for x in found), reverse=True)
    assert [found[0].text] == translator.translate([line])


def test_the_n_best_of_a_split_line_are_the_best_combinations(translator):
    sentences = ["One two.", "Six five four three."]
    parts = translator.search(sentences, n_best=4)
    weights = [len(best[0].target_pieces) for best in parts]
    scores = {
        f"{a.text} {b.text}": (weights[0] * a.score + weights[1] * b.score) / sum(weights)
        for a, b in itertools.product(*parts)
    }
    [found] = translator.search([" ".join(sentences)], n_best=4, return_attention=True)
    assert [x.text for x in found] == sorted(scores, key=scores.get, reverse=True)[:4]
    assert [x.score for x in found] == pytest.approx([scores[x.text] for x in found], abs=1e-4)
    assert found[0].attention.shape == (len(found[0].target_pieces), len(found[0].source_pieces))


def test_a_seed_fixes_a_line_s_draws_in_any_batch(translator):
    lines = ["One two. One two.", "", "Six 5 euros five.", "One two. One two."]

    def draw(lines, **options):
        found = translator.sample(lines, count=4, temperature=2.0, **{"seed": 7} | options)
        return [[x.text for x in draws] for draws in found]

    expected = draw(lines)
    assert draw(lines, batch_size=1) == expected != draw(lines, seed=8)
    assert draw(lines[2:], first_line=3) == expected[2:]
    assert expected[0] != expected[3]
    assert expected[1] == [""] * 4
    assert draw(lines, top_k=1) == [[x] * 4 for x in translator.translate(lines, beam_size=1)]


@pytest.mark.parametrize("options", [{}, {"return_attention": True}], ids=str)
def test_alignments_count_the_words_as_typed(translator, options):
    line = "😀 One  <b>two</b> 10 000 euros. \u200b Six Jeb Okonkwo."
    [[best]] = translator.search([line], **options)
    assert best.text == "😀 Eins <b>zwei</b> 10 000 Euro.  Sechs Jeb Okonkwo."
    expected = [(i, i) for i in range(6)] + [(i + 1, i) for i in range(6, 9)]
    assert pickle.loads(pickle.dumps(best)).alignment == best.alignment == expected


def test_alignments_without_placeholders():
    [[best], [blank]] = Translator.load(NUMBER_MODEL).search(["three five one", ""])
    assert [j for _, j in sorted(best.alignment, key=lambda pair: pair[1])] == [0, 1, 2]
    assert blank.alignment == []


def test_an_ensemble_averages_the_probabilities_of_its_folders(translator, tmp_path):
    other = shutil.copytree(SENTENCE_MODEL, tmp_path / "other")
    blurred = store.load_model(other)
    blurred.decoder.output_bias.data += torch.randn_like(blurred.decoder.output_bias)
    store.save_model(blurred, other)
    [[best]] = Translator.load([SENTENCE_MODEL, other]).search(["One two six."])
    assert best.text == "Eins zwei sechs."

    source = torch.tensor([[*translator.tokenizers.source.encode("One two six."), END]])
    target = torch.tensor([[*best.tokens, END]])
    models = map(store.load_model, [SENTENCE_MODEL, other])
    each = torch.cat([model.eval()(source, target).softmax(2) for model in models])
    expected = each.mean(0).gather(1, target.T).log().sum().item()
    assert best.log_prob == pytest.approx(expected, abs=1e-4)
    assert [best.log_prob] != pytest.approx(
        translator.score(["One two six."], [best.text]), abs=0.01
    )


def test_the_folders_of_an_ensemble_must_share_their_vocabularies():
    with pytest.raises(ValueError, match=r"model-v2 and .*model-v1 have different vocabularies"):
        Translator.load([SENTENCE_MODEL, NUMBER_MODEL])


def test_a_process_loads_a_pickled_translator_once_until_its_weights_change(tmp_path):
    folder = shutil.copytree(NUMBER_MODEL, tmp_path / "model")
    sent = pickle.dumps(Translator.load(folder))
    assert pickle.loads(sent) is pickle.loads(sent)
    store.save_model(store.load_model(folder), folder)
    assert pickle.loads(pickle.dumps(Translator.load(folder))) is not pickle.loads(sent)
    with pytest.raises(TypeError, match=r"only a Translator that Translator\.load"):
        pickle.dumps(Translator(Engine.load(folder), pickle.loads(sent).tokenizers))
