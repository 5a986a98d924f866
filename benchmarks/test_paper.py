"""The paper's table of parameters and speed, with a column for stock PyTorch."""

from functools import partial

import torch
from stock import Stock

from cover_fast.experiments import paper


def test_table(report):
    models = paper.paper_models(torch.device("cpu"))
    table = paper.SpeedTable.measure(models, "float32", rounds=7)
    source = torch.tensor(paper.random_sources(models["cover"].config, 1))
    search = source, paper.BEAM_SIZE, paper.TARGET_LENGTH
    table.add("stock PyTorch", {n: partial(Stock(m).search, *search) for n, m in models.items()})
    assert [round(count / 1e6) for count in table.parameters.values()] == [174, 218, 183]
    report.paper = table
