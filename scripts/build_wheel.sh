#!/usr/bin/env bash
# Builds the runtime, which needs no torch, as a manylinux wheel for this Python, in dist/.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${PYTHON:-python3}" -m venv "$work/tools"
source "$work/tools/bin/activate"
pip install --quiet --disable-pip-version-check build "auditwheel>=6.3" patchelf
COVER_FAST_RUNTIME_ONLY=1 python -m build --outdir "$work" >"$work/log" 2>&1 ||
    { cat "$work/log"; exit 1; }
auditwheel repair --wheel-dir dist "$work"/*.whl
