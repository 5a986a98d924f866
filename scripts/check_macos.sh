#!/usr/bin/env bash
# Compiles the engine and the CPU ops for macOS on Arm, with Zig's Clang and its macOS headers.
# Nothing is linked or run. Needs the environment of `make install`, for torch's headers.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

pip install --quiet --disable-pip-version-check -c constraints.txt --target "$work" ziglang
folders=$(python -c '
import pybind11, sysconfig
from torch.utils.cpp_extension import include_paths
print(pybind11.get_include(), sysconfig.get_path("include"), *include_paths(), sep="\n")')
headers=()
while read -r folder; do headers+=(-isystem "$folder"); done <<<"$folders"

find csrc -name '*.cpp' ! -path 'csrc/cuda/*' -print0 |
    ZIG_GLOBAL_CACHE_DIR=$work/cache ZIG_LOCAL_CACHE_DIR=$work/cache \
        xargs -0 -P "${MAX_JOBS:-2}" -I @ "$work/ziglang/zig" c++ -target aarch64-macos \
        -std=c++17 -O1 -g0 -Wall -Wextra -Icsrc "${headers[@]}" \
        -DTORCH_TARGET_VERSION=0x020a000000000000 -c @ -o /dev/null
echo "Compiled for macOS on Arm"
