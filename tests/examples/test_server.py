"""examples/server.py, run as a user runs it, on the loopback address."""

import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from serving import SERVER, serving

from cover_fast import Translator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def port():
    with serving(SERVER, "--fast") as listening:
        yield listening


def connect(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def post(connection, body):
    connection.request("POST", "/translate", json.dumps(body) if isinstance(body, dict) else body)
    response = connection.getresponse()
    return response.status, json.load(response)


def test_eight_clients_get_their_own_translations(port):
    def texts(client, turn):
        return [f"I have {client}{turn} books.", "", "Where is the café? It is cold."][: turn % 4]

    def run(client):
        with connect(port) as connection:
            return [post(connection, {"texts": texts(client, turn)}) for turn in range(40)]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(run, range(8)))
    translate = Translator.load(fast=True).translate
    for client, found in enumerate(answers):
        assert found == [(200, {"translations": translate(texts(client, i))}) for i in range(40)]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"texts": ["word " * 30_000]}, 413, "limited to 100,000 bytes"),
        ([b" " * 60_000] * 2, 413, "limited to 100,000 bytes"),  # sent in chunks, of no stated size
        ({"texts": ["Hi."] * 257}, 422, "texts: .*256"),
        ({"texts": "Hi."}, 422, "texts: "),
        ({"texts": ["Hi.", 7]}, 422, r"texts\.1: .*string"),
        ({"texts": ["Hi."], "beam_size": 1000}, 422, "beam_size: .*16"),
        ({"texts": ["Hi."], "beam": 2}, 422, "beam: "),
        ({"texts": ["\ud83d"]}, 422, "the body: Invalid JSON"),
        (b"Hi.", 422, "the body: Invalid JSON"),
        (b'{"texts": ["caf\xe9"]}', 422, "the body: Invalid JSON"),
    ],
    ids=range(10),
)
def test_a_bad_request_is_told_why_and_the_server_goes_on(port, body, status, message):
    with connect(port) as connection:
        found, answer = post(connection, body)
    assert found == status
    assert re.search(message, answer["detail"])
    with connect(port) as connection:
        connection.request("GET", "/health")
        assert connection.getresponse().status == 200


def test_requests_that_stop_halfway_time_out(port):
    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(port)) for _ in range(300)]
        for connection in stalled:
            connection.request("POST", "/translate", "{", {"Content-Length": "100"})
        assert {connection.getresponse().status for connection in stalled} <= {408, 503}
        with connect(port) as connection:
            assert post(connection, {"texts": [""]}) == (200, {"translations": [""]})
