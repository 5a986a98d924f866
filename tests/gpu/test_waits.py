"""The host waits for the device only to see whether a search has ended, and for its results."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpu.replay import Tape, aten
from ops.harness import HAS_GPU
from torch.utils._pytree import tree_leaves
from toy import random_model, random_sources

from cover_fast import ConvStack, Engine
from cover_fast.decoding.options import Request, Sampling, SearchOptions
from cover_fast.decoding.pytorch.beam import Beam
from cover_fast.decoding.pytorch.candidates import Candidates
from cover_fast.decoding.pytorch.rules import Rules


def copies_from_the_host(tape):
    """For each op that takes the host's data to the device, whether it returns without waiting."""
    found = []
    for func, args, kwargs, results in tape.calls:
        inputs = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        if any(x.is_cpu for x in inputs) and any(x.is_meta for x in tree_leaves(results)):
            found.append(func.overloadpacket is aten._to_copy and kwargs.get("non_blocking", False))
    return found


@pytest.mark.parametrize(("prefix", "copies"), [([], 2), ([5], 3)])
def test_the_rules_reach_the_device_without_a_wait(prefix, copies):
    """The meta device stands in for a GPU."""
    options = SearchOptions(beam_size=1, sampling=Sampling())
    rules = Rules([Request([4, 3], prefix, limit=9)], options, Candidates(np.arange(8)))
    beam = SimpleNamespace(places=1, live=lambda: [[0, 0, 2]])
    logits = torch.empty(1, 1, 8, device="meta")
    barred = torch.empty(1, 8, dtype=torch.bool, device="meta")
    with Tape(captures=False) as tape:
        rules.bar(barred, 0, beam)
        rules.draw(logits, barred)
    assert copies_from_the_host(tape) == [True] * copies


def test_the_convolutions_lengths_reach_the_device_without_a_wait():
    stack, x = ConvStack(4, device="meta"), torch.empty(2, 3, 4, device="meta")
    with Tape(captures=False) as tape:
        stack(x, [3, 1])
    assert copies_from_the_host(tape) == [True]


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_nothing_waits_between_the_encoder_and_the_last_step(monkeypatch, request):
    engine, sources = Engine(random_model().cuda()), random_sources(4)
    engine.search(sources, min_length=6, max_length=6)
    configure, results = Beam.configure, Beam.results

    def configure_and_forbid_waits(*arguments):
        configure(*arguments)
        torch.cuda.set_sync_debug_mode("error")

    def allow_waits_for_results(*arguments):
        torch.cuda.set_sync_debug_mode("default")
        return results(*arguments)

    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))
    monkeypatch.setattr(Beam, "configure", configure_and_forbid_waits)
    monkeypatch.setattr(Beam, "results", allow_waits_for_results)
    ((best,),) = engine.search(sources, min_length=6, max_length=6)
    assert len(best.tokens) == 6
