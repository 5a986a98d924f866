"""The default number of threads, on a host of 64 cores."""

import functools
import os
import sys
from types import SimpleNamespace

import pytest

from cover_fast.system import threads

V2, V1 = "0::/jobs/mine\n", "5:cpuset:/\n4:cpu,cpuacct:/jobs/mine\n0::/\n"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Writes the files of its cgroups."""
    monkeypatch.setattr(threads, "cpu_quota", functools.partial(threads.cpu_quota, tmp_path))
    monkeypatch.setattr(threads, "_cores", lambda: 64)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.delitem(sys.modules, "torch")

    def write(groups, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": groups}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        (V2, {"jobs/mine/cpu.max": "150000 100000\n"}, 2),
        (V2, {"jobs/mine/cpu.max": "1000 100000\n"}, 1),
        (V2, {"jobs/mine/cpu.max": "max 100000\n"}, 64),
        (V2, {"jobs/mine/cpu.max": "9000000 100000\n"}, 64),
        (V2, {"jobs/mine/cpu.max": "800000 100000\n", "jobs/cpu.max": "30000 10000\n"}, 3),
        (V2, {"jobs/other/cpu.max": "100000 100000\n"}, 64),
        (V1, version_1("cpu,cpuacct/jobs/mine", "200000\n"), 2),
        (V1, version_1("cpu", "150000\n"), 2),  # as a container sees it
        (V1, version_1("cpu/jobs/mine", "-1\n"), 64),
        ("", {}, 64),
    ],
)
def test_a_quota_caps_the_default(host, groups, files, expected):
    host(groups, files)
    assert threads.default_threads() == expected


def test_a_number_in_the_environment_stands(host):
    host("0::/\n", {"cpu.max": "200000 100000\n"})
    for value, expected in ("7,2", 7), ("", 2), ("0", 2):
        os.environ["OMP_NUM_THREADS"] = value
        assert threads.default_threads() == expected


@pytest.mark.parametrize(("quota", "of_torch", "expected"), [(4, 32, 4), (4, 3, 3), (99, 32, 32)])
def test_torch_is_followed_up_to_the_quota_and_commands_hold_it_there(
    host, monkeypatch, quota, of_torch, expected
):
    host("0::/\n", {"cpu.max": f"{quota} 1\n"})
    counts = [of_torch]
    torch = SimpleNamespace(get_num_threads=lambda: counts[-1], set_num_threads=counts.append)
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert threads.default_threads() == expected
    threads.set_threads(None)
    assert counts[-1] == expected
