"""The engine in int8, without a shortlist, against every other way that we know to decode."""

import shutil
from functools import partial

import peers
import pytest

from cover_fast import Engine
from cover_fast.experiments import paper

pytestmark = pytest.mark.full

PEERS = {
    "torch.compile, float32": peers.compiled,
    "torch, dynamic int8": peers.dynamic_int8,
    "ONNX Runtime, float32": peers.onnx_runtime,
    "ONNX Runtime, int8": partial(peers.onnx_runtime, int8=True),
    "Marian, int8": peers.marian,
    "CTranslate2, int8, a Transformer": peers.ctranslate2,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    yield (path := tmp_path_factory.mktemp("peers"))
    shutil.rmtree(path)  # gigabytes


@pytest.fixture(scope="module")
def engine(paper_model):
    return Engine(paper_model, precision="int8")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("batch", [1, 32])
def test_peer(race, paper_model, engine, folder, batch, peer):
    sources = paper.random_sources(paper_model.config, batch)
    ours = partial(engine.search, sources, **paper.SEARCH)
    theirs = PEERS[peer](paper_model, sources, folder)
    assert theirs() == [len(found[0].tokens) for found in ours()] == [paper.TARGET_LENGTH] * batch
    table, rounds = f"Our int8 and a peer, a sentence, batch {batch}", 7 if batch == 1 else 3
    race(table, peer, ours, {"the peer": theirs}, rounds=rounds, per=batch)
