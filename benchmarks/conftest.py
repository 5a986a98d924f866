"""Every figure is a race: our code and its rivals take turns, in one process, on equal threads."""

import gc
import statistics
from collections import defaultdict

import pytest
import torch
from report import Report, Row
from workload import everyday_sentences

from cover_fast import ModelConfig, Seq2Seq, use_backend
from cover_fast.corpus.lines import read_lines
from cover_fast.experiments.timing import Timing, seconds

REPORT = pytest.StashKey[Report]()


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=2, help="CPU threads, for every contestant")
    parser.addoption("--plot", metavar="FILE", help="draw the decoding times into this file")
    parser.addoption("--text", metavar="FILE", help="English lines for the bundled model")
    parser.addoption("--reference", metavar="FILE", help="their German translations, for BLEU")
    parser.addoption("--full", action="store_true", help="also run the slow comparisons")


def pytest_configure(config):
    config.addinivalue_line("markers", "full: a benchmark that runs only under --full")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full", False):
        slow = [item for item in items if item.get_closest_marker("full")]
        items[:] = [item for item in items if item not in slow]
        config.hook.pytest_deselected(items=slow)


@pytest.fixture(scope="session")
def report(pytestconfig):
    torch.set_num_threads(pytestconfig.getoption("--threads", 2))
    return pytestconfig.stash.setdefault(REPORT, Report())


@pytest.fixture(autouse=True)
def _kernels_or_nothing(report):
    torch.manual_seed(0)
    with use_backend("fused"):
        yield
    gc.collect()


@pytest.fixture(scope="module")
def paper_model():
    torch.manual_seed(0)
    return Seq2Seq(ModelConfig.preset("cover")).eval()


@pytest.fixture(scope="session")
def lines(pytestconfig):
    path = pytestconfig.getoption("--text", None)
    lines = list(read_lines(path)) if path else everyday_sentences()
    assert len(lines) >= 4, "--text needs at least 4 lines"
    return lines


@pytest.fixture
def race(benchmark, report):
    """race(table, name, ours, rivals) times them and returns the report's new row.

    The caller has run each once, to compare their results, and that was the warm-up. Times are
    divided by `per`. With `warm`, each also runs just before it is timed, which brings short work
    its own data back into the cache.
    """

    def run(table, name, ours, rivals, *, rounds, per=1, warm=False):
        samples = {key: [] for key in (*rivals, None)}

        def rivals_turn():
            for key, work in rivals.items():
                if warm:
                    work()
                samples[key].append(seconds(work))
            if warm:
                ours()

        benchmark.group = table
        benchmark.pedantic(
            lambda: samples[None].append(seconds(ours)), setup=rivals_turn, rounds=rounds
        )
        if benchmark.disabled:
            return Row(table, name)
        timings = {key: Timing.of(times, per) for key, times in samples.items()}
        report.rows.append(row := Row(table, name, timings.pop(None), timings))
        for key, timing in timings.items():
            benchmark.extra_info[key] = timing._asdict() | {"seconds": samples[key]}
        return row

    return run


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_benchmark_group_stats(config):
    """pytest-benchmark's own tables would bury the report, so they are printed only on request."""
    options = ("compare", "histogram", "verbose")
    return None if any(config.getoption(f"benchmark_{name}") for name in options) else []


@pytest.fixture
def race_all(race, report):
    """race_all(table, works) is one race of several of ours. It returns the time of each."""

    def run(table, works, **options):
        *others, last = works
        row = race(table, last, works[last], {key: works[key] for key in others}, **options)
        if row.ours is None:
            pytest.skip("timing is disabled")
        report.rows.remove(row)
        return row.rivals | {last: row.ours}

    return run


@pytest.fixture(scope="module")
def gains(report):
    """Collects the gains of each table's columns, and ends the tables with their means."""
    yield (found := defaultdict(lambda: defaultdict(list)))
    for table, columns in found.items():
        means = {name: f"{statistics.geometric_mean(x):.2f}x" for name, x in columns.items()}
        report.rows.append(Row(table, "Geometric mean", notes=means))


@pytest.fixture
def threads(request):
    """Sets so many threads, or leaves those of --threads, and names them."""
    before = torch.get_num_threads()
    torch.set_num_threads(count := request.param or before)
    yield "one thread" if count == 1 else f"{count} threads"
    torch.set_num_threads(before)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    """After pytest's own summaries, so that the paper's table comes last."""
    result = yield
    if (report := config.stash.get(REPORT, None)) is not None:
        terminalreporter.section("cover_fast")
        terminalreporter.write_line("\n\n".join(report.sections()))
        if path := config.getoption("--plot", None):
            from plot import draw

            draw(report, path)
    return result
