"""What the handling of text adds to the time of the engine."""

import statistics

import pytest
from report import Row

from cover_fast import Translator
from cover_fast.corpus.lines import read_lines
from cover_fast.experiments.timing import seconds

TABLE = "Text handling"
ROUNDS = 5
LINES = {
    "plain sentences": "My brother has to wait for the doctor until tomorrow morning.",
    "paragraphs with spans": "Okonkwo paid 47 euros. Open <b>the door</b>, and see example.org.",
}


@pytest.fixture(params=[*LINES, "the file"])
def text(request, pytestconfig):
    """Its name and its lines."""
    if request.param in LINES:
        return f"500 {request.param}", [LINES[request.param]] * 500
    path = pytestconfig.getoption("--text", None)
    if path is None:
        pytest.skip("needs --text")
    return path, list(read_lines(path))


@pytest.mark.full
@pytest.mark.parametrize("fast", [False, True], ids=["exact", "fast"])
def test_share_of_text_handling(report, pytestconfig, text, fast):
    translator = Translator.load(fast=fast, threads=pytestconfig.getoption("--threads"))
    name, lines = text
    run, inside = translator.engine.run, []

    def timed_run(*arguments, **options):
        found = []
        inside.append(seconds(lambda: found.extend(run(*arguments, **options))))
        return found

    def share():
        inside.clear()
        whole = seconds(lambda: translator.translate(lines))
        return 1 - sum(inside) / whole

    translator.engine.run = timed_run
    median = statistics.median(share() for _ in range(ROUNDS))
    assert inside
    report.captions[TABLE] = "The share of Translator.translate that is spent outside the engine."
    label = f"{name}, fast" if fast else name
    report.rows.append(Row(TABLE, label, notes={"Share": f"{median:.1%}"}))
