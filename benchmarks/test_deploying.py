"""What a server, a heavy neighbour and the check of the weights each cost."""

import http.client
import json
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from report import Row
from safetensors.torch import load_file, save_file
from serving import SERVER, serving

from cover_fast import Translator, save_model
from cover_fast.experiments.timing import seconds
from cover_fast.store import BUNDLED_MODEL, WEIGHTS

pytestmark = pytest.mark.full
CLIENTS = 8
SENTENCE = "My brother has to wait for the doctor until tomorrow morning."
# The same server, which answers with the texts that it got. Its time is that of HTTP alone.
ECHO = f"""
import runpy, types, cover_fast
echo = types.SimpleNamespace(translate=lambda texts, **_: texts)
cover_fast.Translator.load = lambda *_, **__: echo
runpy.run_path({str(SERVER)!r}, run_name="__main__")
"""


@pytest.mark.parametrize(("fast", "size"), [(False, 1), (False, 8), (True, 1), (True, 8)])
def test_the_server(race, report, pytestconfig, fast, size):
    pytest.importorskip("fastapi")
    table, threads = "Eight clients", pytestconfig.getoption("--threads")
    report.captions[table] = "A sentence's time through the example server, and from eight threads."
    translator, texts = Translator.load(fast=fast, threads=threads), [SENTENCE] * size
    requests = (96 if fast else 16) // size

    def thread(_):
        return [translator.translate(texts) for _ in range(requests)]

    def client(port, _):
        def post():
            connection.request("POST", "/translate", json.dumps({"texts": texts}).encode())
            return json.load(connection.getresponse())["translations"]

        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            return [post() for _ in range(requests)]

    flags = [f"--threads={threads}", *(["--fast"] if fast else [])]
    with (
        serving(SERVER, *flags) as port,
        serving("-c", ECHO) as echo_port,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):

        def all_of(*work):
            return lambda: list(pool.map(partial(*work), range(CLIENTS)))

        ours = all_of(client, port)
        rivals = {"threads": all_of(thread), "HTTP alone": all_of(client, echo_port)}
        assert ours() == rivals["threads"]()
        assert rivals["HTTP alone"]() == [[texts] * requests] * CLIENTS
        name = f"{'fast' if fast else 'float32'}, {size} a request"
        race(table, name, ours, rivals, rounds=7, per=CLIENTS * requests * size)


HEAVY = {
    "Beam 1,000": ([SENTENCE] * 4, {"beam_size": 1000, "max_length": 8}),
    "40 sentences of 650 words": (["the man sees a dog " * 130] * 40, {"max_length": 50}),
}


@pytest.mark.parametrize("kind", HEAVY)
def test_a_short_request_beside_a_heavy_one(report, pytestconfig, kind):
    translator = Translator.load(threads=pytestconfig.getoption("--threads"), split_sentences=False)
    (texts, options), waits = HEAVY[kind], []
    with ThreadPoolExecutor(1) as pool:
        heavy = pool.submit(seconds, lambda: translator.translate(texts, **options))
        while not heavy.done():
            time.sleep(0.1)
            waits.append(seconds(lambda: translator.translate([SENTENCE])))
    times = {"Its own": heavy.result(), "Median": statistics.median(waits), "Longest": max(waits)}
    report.captions["Beside"] = "The heavy request's time, and those of one sentence beside it."
    report.rows.append(Row("Beside", kind, notes={f"{k}, s": f"{x:.2f}" for k, x in times.items()}))


@pytest.mark.parametrize("size", ["bundled", "paper"])
def test_checking_the_weights(race, report, request, tmp_path, size):
    table, checked = "Start to first answer", tmp_path / "checked"
    report.captions[table] = "A new process loads a model and answers, with and without a checksum."
    if size == "bundled":
        shutil.copytree(BUNDLED_MODEL, checked)
        code = f"Translator.load(sys.argv[1]).translate([{SENTENCE!r}])"
    else:
        save_model(request.getfixturevalue("paper_model"), checked)
        code = "Engine.load(sys.argv[1]).search([[5] * 20], max_length=21)"
    unchecked = shutil.copytree(checked, tmp_path / "unchecked")
    save_file(load_file(checked / WEIGHTS), unchecked / WEIGHTS)

    def start(folder):
        command = [sys.executable, "-c", f"import sys, cover_fast; cover_fast.{code}", folder]
        return lambda: subprocess.run(command, check=True)

    rounds = 15 if size == "bundled" else 9
    race(table, size, start(checked), {"unchecked": start(unchecked)}, rounds=rounds)
