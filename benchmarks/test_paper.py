"""The paper's table of parameters and speed, with a control and a column for stock PyTorch."""

from functools import partial

import torch
from stock import Stock

from cover_fast.experiments import paper


def measure():
    models = paper.paper_models(torch.device("cpu"), control=True)
    table = paper.SpeedTable.measure(models, "float32", rounds=None)
    source = torch.tensor(paper.random_sources(models["cover"].config, 1))
    search = source, paper.BEAM_SIZE, paper.TARGET_LENGTH
    stock = {name: partial(Stock(models[name]).search, *search) for name in paper.PUBLISHED}
    table.add("stock PyTorch", stock)
    return table


def test_table(benchmark, report):
    report.paper = table = benchmark.pedantic(measure)
    benchmark.extra_info |= table.samples
    assert [round(row["parameters"] / 1e6) for row in table.as_json()] == [174, 218, 183]
