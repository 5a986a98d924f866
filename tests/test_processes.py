"""Forking and exiting while other threads are in `Translator`, in processes that have no torch."""

import os
import subprocess
import sys

import pytest

START = """
import os, signal, sys, threading, time, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # about threads, from Python 3.12 on
sys.modules["torch"] = None
import cover_fast

TEXTS = ["Dr. Okonkwo paid 47 euros. Open <b>the café</b> 😀!", "THE DOOR ISN&apos;T OPEN.", "Hi."]
def use(translator):
    found = translator.search(TEXTS, n_best=2, return_attention=True, glossary={"door": "Tor"})
    return (
        [(best.text, best.alignment, best.attention.shape) for best, *_ in found],
        translator.translate(TEXTS, target_prefixes=["Dr. Ok", "", "H"]),
        translator.score(TEXTS, TEXTS),
        [draw.text for draw, in translator.sample(TEXTS, seed=1, top_k=2)],
    )
"""


def output_of(script, before=""):
    command = [sys.executable, "-c", before + START + script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.parametrize("is_loaded", [True, False])
@pytest.mark.slow
def test_every_child_that_is_forked_during_a_first_call_translates(is_loaded):
    script = f"""
def load():
    return cover_fast.Translator.load(fast=True, threads=1)
loaded = load() if {is_loaded} else None
(first := threading.Thread(target=lambda: use(loaded or load()))).start()
children = []
while not children or (first.is_alive() and len(children) < 12):
    if not (child := os.fork()):
        signal.alarm(120)
        os._exit(not use(loaded or load()))
    children.append(child)
    time.sleep(0.002)
print({{os.waitpid(child, 0)[1] for child in children}})
"""
    assert output_of(script) == "{0}\n"


def test_no_import_is_open_to_a_fork():
    """A fork at random would seldom meet a short one."""
    script = """
from cover_fast.system.processes import uninterrupted
def hook(event, arguments):
    if event == "import" and not uninterrupted._inside:
        print(arguments[0])
sys.addaudithook(hook)
use(cover_fast.Translator.load(fast=True))
"""
    assert output_of(script) == ""


@pytest.mark.parametrize("work", ["translate(['Hi.'])", "tokenizers.source.encode('Hi. ' * 2000)"])
def test_the_interpreter_exits_cleanly_while_daemon_threads_translate(work):
    script = f"""
class Slow:  # keeps the interpreter exiting for long enough that each thread asks for the GIL
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
sys.modules["slow"] = Slow()
translator = cover_fast.Translator.load(fast=True)
def loop():
    while True:
        translator.{work}
for _ in range(4):
    threading.Thread(target=loop, daemon=True).start()
time.sleep(0.2)
"""
    assert output_of(script) == ""


def test_threads_go_on_after_the_functions_of_atexit_are_dropped():
    """From Python 3.13 on, a forked child of `multiprocessing` starts by dropping them."""
    script = """
import atexit
atexit._clear()
def work():
    print(*cover_fast.Translator.load(fast=True).translate(["Where is the station?"]))
(thread := threading.Thread(target=work, daemon=True)).start()
thread.join(120)
"""
    assert output_of(script) == "Wo ist der Bahnhof?\n"


def test_a_function_of_atexit_can_wait_for_a_thread_that_translates():
    script = """
def finish():
    leaving.set()
    thread.join()
def last_words():
    leaving.wait()
    print(*translator.translate(["Where is the station?"]))
leaving, translator = threading.Event(), cover_fast.Translator.load(fast=True)
(thread := threading.Thread(target=last_words, daemon=True)).start()
"""
    registered_first = "import atexit; atexit.register(lambda: finish())"  # and so run last
    assert output_of(script, registered_first) == "Wo ist der Bahnhof?\n"
