import pytest
import torch

from cover_fast import Engine, ModelConfig, Seq2Seq
from cover_fast.experiments import paper
from cover_fast.experiments.engines import sharing_a_decoder

SIZES = {"source_vocab_size": 50, "target_vocab_size": 40, "embedding_size": 8, "hidden_size": 8}


@pytest.fixture
def models():
    return paper.paper_models(torch.device("cpu"), control=True, **SIZES)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_an_engine_that_borrows_its_decoder_searches_as_its_own_model_would(models, precision):
    twins, sources = sharing_a_decoder(models, precision), [[7, 9, 4, 3], [5, 3]]
    scores = set()
    for name, model in models.items():
        found = Engine(twins.pop(name)).search(sources)
        assert found == Engine(model, precision=precision).search(sources)
        scores.add(found[0][0].log_prob)
    assert len(scores) == len(models)


def test_an_encoder_that_does_not_fit_the_decoder_is_refused(models):
    wider = Seq2Seq(ModelConfig.preset("bidirectional", **SIZES))
    with pytest.raises(ValueError, match="the encoder must fit the decoder"):
        sharing_a_decoder({"first": models["baseline"], "wider": wider}, "float32")


def test_the_table_pairs_rounds_and_sets_the_papers_ratios_beside_ours(models):
    drifting = [1.0, 3.0, 2.0, 5.0, 4.0, 6.0]
    costs = {"baseline": 1, "deep-rnn": 1.5, "cover": 1.25, "control": 1}
    samples = {"int8": {name: [cost * t for t in drifting] for name, cost in costs.items()}}
    table = paper.SpeedTable(models, len(drifting), samples)
    assert table.as_json()[2]["over_baseline"] == {
        "int8": dict.fromkeys(["ratio", "low", "high"], 1.25)
    }
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in str(table).splitlines()]
    assert rows[-3:] == [
        ["Deep RNN", "1.500 (1.500 to 1.500)", "2.55"],
        ["CoveR", "1.250 (1.250 to 1.250)", "1.27"],
        ["Baseline again (control)", "1.000 (1.000 to 1.000)", ""],
    ]
