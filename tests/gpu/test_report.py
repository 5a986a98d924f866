"""benchmarks/gpu_report.sh, with a stand-in for Python that notes what it is asked to run."""

import os
import re
import subprocess

import gpu_dependencies
import pytest
from gpu.emulation import ROOT

SCRIPT = ROOT / "benchmarks/gpu_report.sh"
STAND_IN = """#!/usr/bin/env bash
case "$*" in
    *sys.executable*) echo "$0"; exit ;;
    *get_device_name*) echo "A GPU"; exit ;;
    *"import xdist"*) exit ;;
esac
written=$(grep -c '^## ' report/report.md)
echo "$written cuda=$COVER_FAST_BUILD_CUDA threads=$OMP_NUM_THREADS $*" >>calls
[[ "$COVER_FAST_BUILD_CUDA $*" != $FAILS ]]
"""


def run(folder, *arguments, fails="nothing"):
    """The exit status, each stage's heading, and each call after its count of headings."""
    python = folder / "python"
    python.write_text(STAND_IN.replace("case", f"cd {folder}\ncase", 1))
    python.chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "PYTHON": python, "FAILS": fails}
    done = subprocess.run(
        [SCRIPT, *arguments, folder / "report"], env=environment, capture_output=True
    )
    stages = re.findall(r"^## (.*), \d+ s$", (folder / "report/report.md").read_text(), re.M)
    return done.returncode, stages, (folder / "calls").read_text().splitlines()


def test_the_stages_of_each_part_fit_into_eight_minutes():
    bodies = dict(re.findall(r"^(\w+)\(\) \{\n(.*?)^\}", SCRIPT.read_text(), re.M | re.S))
    for part, stages in {"check": 8, "measure": 13, "search": 4}.items():
        limits = re.findall(r'(?:stage|tests|rows) "[^"]+" (\d+)', bodies["build"] + bodies[part])
        assert len(limits) == stages
        assert sum(map(int, limits)) <= 465


def test_all_parts_run_and_each_result_is_written_as_it_comes(tmp_path):
    status, stages, calls = run(tmp_path)
    assert (status, stages[0], stages[-1]) == (0, "Dependencies: ok", "Tests of searches: ok")
    assert (stages[3], stages[11]) == ("Self-tests: ok", "Decoding: ok")
    assert [int(call.split()[0]) for call in calls] == list(range(len(stages)))
    for call in calls:
        if workers := re.search(r" -n (\d+)", call):
            assert int(workers[1]) <= os.cpu_count()
            assert "threads=1 " in call


@pytest.mark.parametrize(
    ("fails", "stage"),
    [
        (" setup.py*", "Build for the GPU"),
        ("*info --check", "Self-tests"),
        ("*dependencies.py", "Dependencies"),
    ],
)
def test_a_stage_that_fails_fails_the_report_and_stops_no_other(tmp_path, fails, stage):
    status, stages, calls = run(tmp_path, "check", fails=fails)
    assert (status, len(stages)) == (1, 8)
    assert [name for name in stages if not name.endswith(": ok")] == [f"{stage}: failed"]
    assert "cuda=0 " in calls[1]


@pytest.mark.parametrize("absent", [[], ["rapidfuzz", "sentencex", "pytest-benchmark"]], ids=len)
def test_missing_dependencies_are_named(monkeypatch, capsys, absent):
    is_installed = gpu_dependencies.is_installed
    assert not is_installed("no-such-package")
    monkeypatch.setattr(
        gpu_dependencies, "is_installed", lambda x: x not in absent and is_installed(x)
    )
    assert gpu_dependencies.main() == bool(absent)
    expected = f"Missing: {', '.join(absent)}." if absent else "Every Python package"
    assert capsys.readouterr().out.startswith(expected)
