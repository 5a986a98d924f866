"""The engine against every other way that we know to decode, each at its fastest."""

import shutil
from functools import partial

import peers
import pytest
import torch
from workload import engine_of, on_new_sentences, searching, sentences_in

from cover_fast.experiments import paper

pytestmark = pytest.mark.full

PEERS = {
    "torch.compile, float32": peers.compiled,
    "torch, dynamic int8": peers.dynamic_int8,
    "ONNX Runtime, float32": peers.onnx_runtime,
    "ONNX Runtime, int8": partial(peers.onnx_runtime, int8=True),
    "Marian, int8": peers.marian,
    "Marian, shortlist": partial(peers.marian, listed=True),
    "CTranslate2 (a Transformer), int8": peers.ctranslate2,
    "CTranslate2 (a Transformer), int8, shortlist": partial(peers.ctranslate2, listed=True),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    yield (path := tmp_path_factory.mktemp("peers"))
    shutil.rmtree(path)  # gigabytes


@pytest.fixture(scope="module")
def our_searches(paper_model):
    return [searching(engine_of(paper_model, f"{p}, shortlist")) for p in ("int8", "int4")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize(("batch", "calls", "rounds"), [(1, 3, 5), (32, 1, 3)])
def test_peer(race, report, paper_model, our_searches, folder, batch, calls, rounds, peer):
    config, threads = paper_model.config, torch.get_num_threads()
    searches = (
        peers.fastest(our_searches, config, batch),
        peers.fastest(PEERS[peer](paper_model, batch, folder), config, batch),
    )
    torch.set_num_threads(threads)  # making a CTranslate2 translator changes it
    ours, theirs = (on_new_sentences(search, config, batch, calls) for search in searches)
    assert theirs() == [len(h.tokens) for h in ours()] == [paper.TARGET_LENGTH] * batch * calls
    table = f"Peers, {sentences_in(batch).lower()}"
    race(table, peer, ours, {"the peer": theirs}, rounds=rounds, per=batch * calls)
    report.captions[table] = (
        "The time of a sentence in our fastest mode, and in another engine at its best settings."
    )
