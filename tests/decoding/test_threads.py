"""The native engine among threads and processes."""

import _thread
import copy
import gc
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from ops.harness import run_python
from toy import END, NUMBER_MODEL, random_model, random_shortlist, random_sources

from cover_fast import Engine, Shortlist

UNDER_ASAN = "asan" in os.getenv("LD_PRELOAD", "")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# The first gets a batch for each thread. The second is large enough to have its products split.
SIZES = {
    "small": {"width": 70, "vocabulary": 900},
    "large": {"hidden_size": 700, "vocabulary": 900, "encoder_layers": 1, "conv_layers": 0},
}


@pytest.fixture(scope="module", params=SIZES)
def model(request):
    torch.manual_seed(0)
    model = random_model(**SIZES[request.param])
    model.decoder.output_bias.data[END] += 4
    return model


@pytest.mark.parametrize(
    ("precision", "listed"), [("float32", False), ("int8", True), ("int4", False)]
)
def test_results_have_the_same_bits_with_any_threads_and_in_any_company(model, precision, listed):
    sources, shortlist = random_sources(*[1, 4, 9] * 3), random_shortlist(900) if listed else None
    one, three = (
        Engine(model, precision=precision, shortlist=shortlist, threads=n) for n in (1, 3)
    )
    options = {"beam_size": 3, "n_best": 3, "max_length": 5}
    alone = one.search(sources, batch_size=1, **options)
    assert one.search(sources[::-1], batch_size=4, **options)[::-1] == alone
    assert three.search(sources, **options) == alone
    assert three.search(sources[:1], **options) == alone[:1]

    # Callers that ask for different things share their steps too.
    asks = [
        lambda engine, source: engine.search([source], **options),
        lambda engine, source: engine.score([source], [[5, 800, 6]]),
        lambda engine, source: engine.sample([source], seed=1, max_length=5),
    ]
    jobs = [(ask, source) for source in sources for ask in asks]
    with ThreadPoolExecutor(8) as pool:
        shared = list(pool.map(lambda job: job[0](three, job[1]), jobs))
    assert shared == [ask(one, source) for ask, source in jobs]


@pytest.fixture
def _no_collection():
    """Python drops a Ctrl-C that meets a callback of the collector, and hypothesis has one."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collection")
def test_a_short_search_joins_a_long_one_and_outlives_its_ctrl_c(model):
    """With one thread there is one batch, so the short searches can only finish inside it."""
    engine, sources = Engine(model, threads=1), random_sources(3, 4)
    expected, found = engine.search(sources, max_length=4), []
    heavy, interrupted = random_sources(5) * 10_000, threading.Event()

    def other_caller():
        time.sleep(0.1)
        found.append(engine.search(sources, max_length=4))
        _thread.interrupt_main()
        while not interrupted.is_set():
            found.append(engine.search(sources, max_length=4))

    (thread := threading.Thread(target=other_caller, daemon=True)).start()
    with pytest.raises(KeyboardInterrupt):
        engine.search(heavy, beam_size=8, min_length=10_000, batch_size=2)
    interrupted.set()
    thread.join()
    assert found == [expected] * max(len(found), 1)


@pytest.mark.usefixtures("_no_collection")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("lengths", "beam_size"), [([5] * 6, 1000), ([900] * 80, 1)], ids=["rows", "tokens"]
)
def test_a_short_search_ends_beside_one_that_fills_every_batch(model, threads, lengths, beam_size):
    """The heavy search would go on for many minutes, so the short one must not wait for its end."""
    engine, sources = Engine(model, threads=threads), random_sources(3)
    expected, found = engine.search(sources, max_length=4), []
    heavy = random_sources(*lengths)

    def other_caller():
        time.sleep(0.3)
        found.append(engine.search(sources, max_length=4))
        _thread.interrupt_main()

    threading.Thread(target=other_caller, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        engine.search(heavy, beam_size=beam_size, min_length=10_000)
    assert found == [expected]


def test_one_callers_error_does_not_touch_the_others():
    model, good = random_model(width=70, vocabulary=900), [[5, 6, END]]
    model.decoder.readout.bias.data[:] = 10
    model.decoder.output_weight.data[800] = 3e38  # overflows, but only a score looks at it
    shortlist = Shortlist(torch.arange(700), torch.zeros(19, 1, dtype=torch.int64))
    engine = Engine(model, shortlist=shortlist, threads=1)
    expected = engine.search(good, min_length=300)
    with ThreadPoolExecutor(4) as pool:
        others = [pool.submit(engine.search, good, min_length=300) for _ in range(6)]
        while not others[-1].done():
            with pytest.raises(ValueError, match="not finite"):
                engine.score(good, [[5]])
    assert [other.result() for other in others] == [expected] * 6


@pytest.mark.parametrize("threads", [0, -1, 1.5, 10**6])
def test_bad_threads(threads):
    with pytest.raises(ValueError, match="threads must be a whole number from 1"):
        Engine(random_model(), threads=threads)


def run_with_engine(script):
    start = f"""
import os, sys, threading, time
from cover_fast import Engine
engine = Engine.load({str(NUMBER_MODEL)!r}, threads=3)
sources = [[5, 6, 3], [7, 3], [8, 3]] * 20
def keep_searching(**options):
    def loop():
        while True:
            engine.search(sources, **options)
    threading.Thread(target=loop, daemon=True).start()
"""
    result = run_python("-c", start + script)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@linux_only
def test_the_workers_exist_and_fall_asleep():
    script = """
engine.search(sources)
time.sleep(0.2)
before = time.process_time()
time.sleep(0.3)
print(len(os.listdir("/proc/self/task")), time.process_time() - before < 0.03)
"""
    assert run_with_engine(script) == "3 True\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.skipif(UNDER_ASAN, reason="a child may inherit ASan's allocator locked")
def test_a_child_forked_in_the_middle_of_a_search_can_search():
    script = """
import signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # about threads, from Python 3.12 on
expected = engine.search(sources)
keep_searching(min_length=200)
for _ in range(10):
    time.sleep(0.003)
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(engine.search(sources) != expected)
    print(os.waitpid(child, 0)[1], end="")
"""
    assert run_with_engine(script) == "0" * 10


@pytest.mark.parametrize("length", [1, 10_000])
def test_the_interpreter_exits_cleanly_while_daemon_threads_search(length):
    script = f"""
class Slow:  # keeps the interpreter exiting for long enough that each thread asks for the GIL
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
sys.modules["slow"] = Slow()
for _ in range(3):
    keep_searching(min_length={length})
time.sleep(0.05)
print("done")
"""
    assert run_with_engine(script) == "done\n"


@linux_only
@pytest.mark.skipif(UNDER_ASAN, reason="ASan holds on to freed memory")
def test_memory_for_attention_follows_the_results():
    script = """
import re, numpy
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
options = dict(beam_size=100, min_length=500, max_length=500, return_attention=True)
((best,),) = engine.search([[5, 6, 7] * 300], **options)
print(len(best.tokens), peak() - before < 60e6)  # every hypothesis's rows would take 180 MB
"""
    assert run_with_engine(script) == "500 True\n"


def test_pickling():
    loaded, sources = Engine.load(NUMBER_MODEL, precision="int8", shortlist=True), [[5, 6, END]]
    for clone in pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded):
        assert clone.search(sources, n_best=3) == loaded.search(sources, n_best=3)
    with pytest.raises(TypeError, match=r"pickle the model, or save it and use Engine\.load"):
        pickle.dumps(Engine(random_model()))
