"""What the handling of text adds to the time of the engine."""

import statistics

import pytest
from report import Row

from cover_fast import Translator
from cover_fast.experiments.timing import seconds

TABLE = "Text handling, 500 lines"
LINES = {
    "plain sentences": "My brother has to wait for the doctor until tomorrow morning.",
    "paragraphs with spans": "Okonkwo paid 47 euros. Open <b>the door</b>, and see example.org.",
}


@pytest.mark.full
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("kind", LINES)
def test_share_of_text_handling(report, pytestconfig, kind, fast):
    translator = Translator.load(fast=fast, threads=pytestconfig.getoption("--threads"))
    lines, run, inside = [LINES[kind]] * 500, translator.engine.run, []

    def timed_run(*arguments, **options):
        found = []
        inside.append(seconds(lambda: found.extend(run(*arguments, **options))))
        return found

    def share():
        inside.clear()
        whole = seconds(lambda: translator.translate(lines))
        return 1 - sum(inside) / whole

    translator.engine.run = timed_run
    median = statistics.median(share() for _ in range(3))
    assert inside
    report.captions[TABLE] = "The share of Translator.translate that is spent outside the engine."
    report.rows.append(Row(TABLE, kind + ", fast" * fast, notes={"Share": f"{median:.1%}"}))
