import re
import runpy
from pathlib import Path

import pytest
from torch import nn

from cover_fast import CoveREncoder

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", "cover_fast/models/en-de/README.md"]
PAGES += sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))


def read(page):
    return (ROOT / page).read_text("utf-8")


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", read(page), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)))
def test_the_code_runs_and_its_assertions_hold(page):
    assert "assert " in code_of(page)
    exec(compile(code_of(page), page, "exec"), {})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub("[,']", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_the_tagger_gains_from_looking_ahead():
    error_rate = runpy.run_path(str(ROOT / "examples/tagger.py"))["error_rate"]
    assert error_rate(CoveREncoder, steps=100) < 0.7 * error_rate(nn.LSTM, steps=100)
