"""Names what gpu_report.sh needs and this machine lacks. It imports none of it."""

import ast
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

TOOLS = ["setuptools", "pybind11", "pytest", "pytest-benchmark", "hypothesis"]


def package_dependencies() -> list[str]:
    """From the text of setup.py, which cannot be imported without the build's tools."""
    setup = (Path(__file__).parents[1] / "setup.py").read_text("utf-8")
    lists = re.findall(r"^\w+_DEPENDENCIES = (\[.*?^\])", setup, re.MULTILINE | re.DOTALL)
    requirements = [x for listed in lists for x in ast.literal_eval(listed)]
    return sorted(re.split(r"[^\w-]", requirement)[0] for requirement in requirements)


def is_installed(name: str) -> bool:
    return any(True for _ in metadata.distributions(name=name))


def main() -> int:
    missing = [name for name in [*package_dependencies(), *TOOLS] if not is_installed(name)]
    if missing:
        print(f"Missing: {', '.join(missing)}. The stages that import them will fail.")
    else:
        print("Every Python package that the stages import is installed.")
    if not is_installed("pytest-xdist"):
        print("Without pytest-xdist the tests run on one core, and may reach their time limits.")
    if not shutil.which("nvcc"):
        print("There is no nvcc on PATH. Unless the build finds one, there are no CUDA kernels.")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
