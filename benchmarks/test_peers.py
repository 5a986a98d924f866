"""The engine against every other way that we know to decode, each in the same mode."""

import shutil
from functools import partial

import peers
import pytest
import torch
from workload import engine_of, on_new_sentences, searching, sentences_in

from cover_fast.experiments import paper

pytestmark = pytest.mark.full

# Each peer, and our mode that has its precision and its shortlist.
PEERS = {
    "torch.compile, float32": (peers.compiled, "float32"),
    "ONNX Runtime, float32": (peers.onnx_runtime, "float32"),
    "torch, dynamic int8": (peers.dynamic_int8, "int8"),
    "ONNX Runtime, int8": (partial(peers.onnx_runtime, int8=True), "int8"),
    "Marian, int8": (peers.marian, "int8"),
    "Marian, int8, shortlist": (partial(peers.marian, listed=True), "int8, shortlist"),
    "CTranslate2 (a Transformer), int8": (peers.ctranslate2, "int8"),
    "CTranslate2 (a Transformer), int8, shortlist": (
        partial(peers.ctranslate2, listed=True),
        "int8, shortlist",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    yield (path := tmp_path_factory.mktemp("peers"))
    shutil.rmtree(path)  # gigabytes


@pytest.fixture(scope="module")
def our_searches(paper_model):
    modes = {mode for _, mode in PEERS.values()}
    return {mode: searching(engine_of(paper_model, mode)) for mode in modes}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize(("batch", "calls", "rounds"), [(1, 3, 5), (32, 1, 3)])
def test_peer(race, report, paper_model, our_searches, folder, batch, calls, rounds, peer):
    config, threads = paper_model.config, torch.get_num_threads()
    settings_of, mode = PEERS[peer]
    best = peers.fastest(settings_of(paper_model, batch, folder), config, batch)
    searches = our_searches[mode], best
    torch.set_num_threads(threads)  # making a CTranslate2 translator changes it
    ours, theirs = (on_new_sentences(search, config, batch, calls) for search in searches)
    assert theirs() == [len(h.tokens) for h in ours()] == [paper.TARGET_LENGTH] * batch * calls
    table = f"Peers, {sentences_in(batch).lower()}"
    race(table, peer, ours, {"the peer": theirs}, rounds=rounds, per=batch * calls)
    report.captions[table] = (
        "The time of a sentence in another engine at its best settings, and in ours with the same "
        "precision and shortlist. Marian and CTranslate2 run models of their own."
    )
