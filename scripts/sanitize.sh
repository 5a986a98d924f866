#!/usr/bin/env bash
# Builds the CPU kernels and the engine under AddressSanitizer and UBSan, in a copy of the package,
# and runs their tests on that copy. Needs GCC on Linux.
set -euo pipefail
cd "$(dirname "$0")/.."
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r cover_fast csrc tests setup.py pyproject.toml README.md LICENSE "$copy"
cd "$copy"
rm -f cover_fast/*.so

flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
COVER_FAST_BUILD_CUDA=0 CXX=g++ CXXFLAGS=$flags LDFLAGS=$flags \
    python setup.py --quiet build_ext --inplace >build.log 2>&1 ||
    { cat build.log; exit 1; }
grep -q __asan_report cover_fast/_cpu*.so

# Python is not built with the sanitizers, so their runtime must load first. It leaks by design.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
ASAN_OPTIONS=detect_leaks=0 \
    python -m pytest --capture=sys -q -m "not slow" -k "not triton and not cuda" \
    tests/decoding/test_{native,search}.py tests/ops/test_{attention,conv,torch_ops}.py \
    tests/model/test_seq2seq.py
