#!/usr/bin/env bash
# Compiles the engine and the CPU ops for macOS on Arm, with Zig's Clang and its macOS headers.
# Nothing is linked or run. Needs the environment of `make install`, for torch's headers.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pip install --quiet --disable-pip-version-check -c constraints.txt --target "$work" ziglang
export ZIG_GLOBAL_CACHE_DIR=$work/cache ZIG_LOCAL_CACHE_DIR=$work/cache

# Debian's pyconfig.h refuses any target but Linux, so the one that it leads to here takes its place.
python_headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
cp -rL "$python_headers" "$work/python"
c++ -M -x c++ "$python_headers/pyconfig.h" | grep -Eo '[^ ]+/pyconfig\.h' | tail -1 |
    xargs -I @ cp @ "$work/python"

libraries=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
cp -r csrc "$work"
cd "$work"
find csrc -name '*.cpp' ! -path 'csrc/cuda/*' |
    xargs -P "${MAX_JOBS:-2}" -I @ ziglang/zig c++ -target aarch64-macos -std=c++17 \
        -O0 -g0 -fno-sanitize=undefined -Wall -Wextra -Icsrc -isystem python \
        -isystem "$libraries/pybind11/include" -isystem "$libraries/torch/include" \
        -DTORCH_TARGET_VERSION=0x020a000000000000 -c @ -o @.o
echo "Compiled $(find csrc -name '*.o' | wc -l) files for macOS on Arm"
