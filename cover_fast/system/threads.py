"""How many CPU threads to use when the caller names no number."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MAX_THREADS = 1024


def default_threads() -> int:
    """Torch's setting if torch is imported, else `OMP_NUM_THREADS`, else the process's cores.

    A CPU quota caps it, unless `OMP_NUM_THREADS` is set. Threads beyond the quota use it up early
    in each period, and the kernel then stops them all until the next.
    """
    asked = _asked_by_environment()
    # Another thread may be halfway through importing torch.
    if of_torch := getattr(sys.modules.get("torch"), "get_num_threads", None):
        count = of_torch()
    else:
        count = asked or _cores()
    return min(count, MAX_THREADS if asked else cpu_quota() or MAX_THREADS)


def set_threads(count: int | None) -> None:
    """Sets the default of the engine and of torch, without importing either.

    Without a `count`, it only holds torch to the CPU quota, which torch itself ignores.
    """
    if count is None:
        if _asked_by_environment() or (cpu_quota() or math.inf) >= _cores():
            return
        count = default_threads()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


@functools.cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """How many cores' time the process's cgroups allow it, rounded up, if they limit it."""
    return min(filter(None, map(_quota_of, _cgroups(root))), default=None)


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders of the process's groups and of their ancestors, whose limits also hold.

    A container may see its own group at the top, under whatever name. The others are then absent.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        if controllers == "":  # version 2
            mounts = [""]
        elif "cpu" in controllers.split(","):
            mounts = ["cpu", controllers]
        else:
            continue
        for mount in mounts:
            yield from (root / "sys/fs/cgroup" / mount / x for x in (group, *group.parents))


def _quota_of(group: Path) -> int | None:
    """No limit is written as `max` in version 2, and as -1 in version 1."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    match " ".join(_read(group / name) for name in names).split():
        case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
            return math.ceil(int(quota) / int(period))
    return None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _asked_by_environment() -> int | None:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
