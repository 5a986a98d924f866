#!/usr/bin/env bash
# Builds the CPU kernels and the engine under AddressSanitizer and UBSan, in a copy of the package,
# and runs their tests on that copy. Then runs the engine's threads under ThreadSanitizer. Needs GCC
# on Linux.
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
grep -q __asan_report cover_fast/_engine*.so

# Python is not built with the sanitizers, so their runtime must load first. It leaks by design.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
ASAN_OPTIONS=detect_leaks=0 \
    python -m pytest --capture=sys -q -m "not slow" \
    -k "not triton and not cuda and not graph and not pytorch-" \
    tests/decoding/test_{luong,native,products,rules,search,threads}.py \
    tests/ops/test_{attention,conv,cross_entropy,decoder_steps,dropout,fused_loss,matmul}.py \
    tests/ops/test_{recurrence,scores,step,torch_ops}.py \
    tests/model/test_seq2seq.py tests/frozen/test_{cells,layers,stored}.py

# A program of its own, since Python and torch are not built for ThreadSanitizer. That needs the
# addresses of a process not to be randomised, on some kernels.
find tests/native/race_check.cpp csrc/{engine,kernels,layers} -name '*.cpp' ! -name module.cpp |
    xargs -P "${MAX_JOBS:-2}" -I @ g++ -std=c++17 -O1 -g1 -fsanitize=thread -Icsrc -c @ -o @.tsan.o
find . -name '*.tsan.o' -exec g++ -fsanitize=thread -o race_check {} +
TSAN_OPTIONS=halt_on_error=1 setarch --addr-no-randomize ./race_check
echo "ThreadSanitizer found no race"
