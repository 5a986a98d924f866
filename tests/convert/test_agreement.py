"""Converted models against what OpenNMT-py itself made of them; see fixtures/opennmt/make.py.

OPENNMT_MODELS names another folder of that script's, such as its whole grid.
"""

import json
import os
from pathlib import Path

import pytest
from toy import OPENNMT

from cover_fast import Translator, use_backend
from cover_fast.convert.opennmt import convert

RECORDS = sorted(Path(os.environ.get("OPENNMT_MODELS", OPENNMT)).glob("*.json"))
SEARCHES = {
    "greedy": {"beam_size": 1},
    "beam": {},
    "three best": {"n_best": 3},
    "replaced": {"replace_unknown": True},
}


@pytest.fixture(scope="module", params=RECORDS, ids=lambda path: path.stem)
def converted(request, tmp_path_factory):
    convert(request.param.with_suffix(".pt"), folder := tmp_path_factory.mktemp("converted"))
    return folder, json.loads(request.param.read_bytes())


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_searches_find_the_same_texts_with_the_same_scores(converted, backend):
    folder, record = converted
    with use_backend(backend):
        translator = Translator.load(folder)
    for search in SEARCHES.keys() & record.keys():
        found = translator.search(record["sources"], **SEARCHES[search])
        for ours, theirs in zip(found, record[search], strict=True):
            assert [x.text for x in ours] == [text for text, _ in theirs], search
            if search != "greedy":  # for which 1.x reports the last token's score alone
                assert [x.score for x in ours] == pytest.approx([x for _, x in theirs], abs=1e-5)


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_log_probabilities_are_the_same(converted, backend):
    folder, record = converted
    with use_backend(backend):
        translator = Translator.load(folder)
    averaged = record["version"].startswith("3")
    for source, found in zip(record["sources"], record["three best"], strict=True):
        for text, score in found:
            if (words := len(text.split(" "))) < int(1.25 * len(source.split(" ")) + 5):  # it ended
                expected = score * (words + 2 if averaged else 1)
                assert translator.score([source], [text]) == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize(("precision", "error"), [("int8", 0.01), ("int4", 0.12)])
def test_quantised_weights_give_nearly_the_same_scores(converted, precision, error):
    """Errors are summed without their signs. At a width of 12, int4 is off by up to a tenth."""
    folder, record = converted
    pairs = record["sources"], [found[0][0] for found in record["beam"]]
    exact, rough = (Translator.load(folder, precision=x).score(*pairs) for x in (None, precision))
    assert 0 < sum(abs(a - b) for a, b in zip(rough, exact, strict=True)) < error * -sum(exact)
