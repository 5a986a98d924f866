#!/usr/bin/env bash
# Installs the committed tree without torch, outside the checkout: from a git URL with Clang, and as
# a manylinux wheel. Runs the engine's tests on Clang's build, for which it needs `make install`.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
source "$repository/scripts/scratch.sh"
development=$(realpath "${VIRTUAL_ENV:-$repository/.venv}")

# fails_with PATTERN COMMAND...: in one line, and so without a traceback.
fails_with() {
    if "${@:2}" 2>error; then echo "did not fail: ${*:2}"; return 1; fi
    says "$1" error
    [ "$(wc -l <error)" = 1 ] || { cat error; return 1; }
}

megabytes() { du --summarize --block-size=1000000 "$1" | cut -f1; }

works() {
    echo "The ticket costs 47 euros. Where is the station?" >text
    cover-fast translate text --fast --alignments >translation
    says "47 Euro\. Wo ist .*\?.0-0 " translation
    cut -f1 translation >target
    cover-fast score text target >score
    says "^-[0-9]" score
    cover-fast info --check >info
    says "^torch: not installed" info
    says "^engine kernels: ok" info
    fails_with "pip install torch" cover-fast train --train text target --valid text target --output run
}

"${PYTHON:-python3}" -m venv env
PATH=$PWD/env/bin:$PATH
empty=$(megabytes env)

echo "A git URL, with Clang"
quietly env COVER_FAST_RUNTIME_ONLY=1 CXX=clang++ pip install --verbose "git+file://$PWD/checkout"
if grep -E "Collecting torch|Processing .*/torch-" log; then exit 1; fi
says "^ *clang\+\+ .*csrc/engine/" log
size=$(($(megabytes env) - empty))
echo "It takes $size MB with its dependencies"
[ "$size" -lt 150 ]
works

echo "The engine's tests on that build"
cp "$repository"/cover_fast/_cpu.*.so env/lib/*/site-packages/cover_fast/_engine.*.so checkout/cover_fast
(cd checkout && quietly "$development/bin/python" -m pytest tests/decoding -m "not slow" \
    -k "not triton and not cuda and not graph and not pytorch")
git -C checkout clean -xdfq

echo "The wheel"
quietly checkout/scripts/build_wheel.sh
quietly pip install --force-reinstall --no-deps checkout/dist/*manylinux*.whl
works
ls checkout/dist
