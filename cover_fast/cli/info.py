"""`cover-fast info`."""

import platform

from cover_fast import __version__
from cover_fast.backend import resolve_backend
from cover_fast.cli.options import Json, show
from cover_fast.store import BUNDLED_MODEL


def info(as_json: Json = False) -> None:
    """Show the versions, the kernels in use, and why any are not."""
    import torch

    from cover_fast.ops import status

    facts = {
        "cover_fast": __version__,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
        "backend": resolve_backend(),
        "bundled_model": str(BUNDLED_MODEL),
    }
    rows = status.report()
    lines = [f"{name}: {value}" for name, value in facts.items()]
    lines += ["{kernels} kernels: {status} ({detail})".format(**row) for row in rows]
    show(facts | {"kernels": rows} if as_json else "\n".join(lines))
