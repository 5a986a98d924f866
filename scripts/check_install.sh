#!/usr/bin/env bash
# Installs the committed tree in each way that users do, outside the checkout, and translates.
# With --quick it leaves out the isolated builds, each of which downloads a CUDA torch of its own.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
source "$repository/scripts/scratch.sh"

row() {
    echo "$1"
    quietly pip uninstall --yes cover-fast
    git -C checkout clean -xdfq
}

# translates BACKEND [WHAT `info` MUST SAY]...
translates() {
    COVER_FAST_BACKEND=$1 cover-fast translate <<<"Where is the station?" >translation
    says "^Wo ist" translation
    cover-fast info >info
    for line in "${@:2}"; do says "$line" info; done
}

# A program under `bin` that runs this shell code.
fake() {
    mkdir -p bin
    printf '#!/bin/sh\n%s\n' "$2" >"bin/$1"
    chmod +x "bin/$1"
}

"${PYTHON:-python3}" -m venv env
source env/bin/activate
quietly pip install -c checkout/constraints.txt torch numpy ninja pybind11 "setuptools>=77" build uv

row "A wheel built from the sdist, by a compiler with one job and 4 GB"
fake c++ "echo \"\$@\" >>$work/commands; mkdir $work/busy || touch $work/overlapped
    ulimit -v 4000000; $(command -v c++) \"\$@\"; status=\$?; rmdir $work/busy; exit \$status"
quietly env MAX_JOBS=1 CXX="$work/bin/c++" python -m build --no-isolation --outdir dist checkout
says "avx512.cpp" commands
[ ! -e overlapped ] || { echo "MAX_JOBS=1 was not honoured"; exit 1; }
if grep -E -- "-march=|-fopenmp" commands; then exit 1; fi
quietly pip install dist/*.whl
translates fused "cpu kernels: ok" "triton kernels: missing .*install a CUDA build of torch"
if readelf -d env/lib/*/site-packages/cover_fast/*.so | grep "NEEDED.*omp"; then exit 1; fi

row "That wheel, with uv"
quietly uv pip install --offline dist/*.whl
translates fused

row "A git URL, beside an nvcc that is too old"
fake nvcc 'echo "Cuda compilation tools, release 11.8"'
quietly env CUDA_HOME="$work" pip install --no-build-isolation "git+file://$work/checkout"
translates fused "cuda kernels: missing .*nvcc"

row "The sdist, without a compiler or nvcc"
quietly env CXX=no-such-compiler CUDA_HOME=/nonexistent pip install --no-build-isolation dist/*.tar.gz
translates auto "cpu kernels: missing .*install GCC or Clang" 2>warning
says "slower reference" warning

row "A compiler that fails"
fake c++ "case \"\$*\" in *.cpp*) echo 'out of cheese' >&2; exit 1;; esac; $(command -v c++) \"\$@\""
if CXX="$work/bin/c++" pip install --no-build-isolation ./checkout >log 2>&1; then exit 1; fi
says "out of cheese" log

if [ "${1:-}" != --quick ]; then
    row "Plain pip and a git URL: built under the newest torch, run under the pinned one"
    quietly pip install "git+file://$work/checkout"
    translates fused
fi

row "The first wheel under the newest torch, with the tests of what touches torch"
quietly pip install --upgrade torch dist/*.whl pytest hypothesis
translates fused "cpu kernels: ok"
grep "^torch" info
cp -r checkout/tests checkout/pyproject.toml .  # away from the checkout's own cover_fast
quietly pytest -m "not slow" -k "not triton and not cuda and not onnx" \
    tests/{model,ops} tests/decoding/test_search.py tests/training/test_resuming.py

[ "${1:-}" != --quick ] || exit 0

row "Plain uv and the checkout, in an empty environment"
quietly uv venv empty
quietly uv pip install --python empty ./checkout
PATH=$work/empty/bin:$PATH translates fused
