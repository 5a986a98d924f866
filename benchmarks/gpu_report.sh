#!/usr/bin/env bash
# Builds the kernels, runs the GPU tests and times the GPU benchmarks: offline, within eight minutes.
#
# Usage: benchmarks/gpu_report.sh [FOLDER]
#
# FOLDER (default gpu-report) gets report.md, log.txt and raw.jsonl. PYTHON names an interpreter that
# has a CUDA build of torch, the package's dependencies, those of its build (setuptools, ninja and
# pybind11), hypothesis and pytest-benchmark.
set -uo pipefail

python=${PYTHON:-python3}
if ! gpu=$("$python" -c 'import torch; print(torch.cuda.get_device_name())' 2>/dev/null); then
    echo "gpu_report.sh: $python has no torch that finds a GPU" >&2
    exit 1
fi
python=$("$python" -c 'import sys; print(sys.executable)')
mkdir -p "${1:-gpu-report}" && out=$(cd "${1:-gpu-report}" && pwd) || exit 1
cd "$(dirname "$0")/.." || exit 1
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} MAX_JOBS=${MAX_JOBS:-$(nproc)}

deadline=465 failed=0
printf '# %s\n\n| Stage | Outcome | Seconds |\n|---|---|---|\n' "$gpu" >"$out/report.md"
: >"$out/log.txt"
: >"$out/raw.jsonl"

# stage NAME SECONDS COMMAND...: in a process of its own, since a CUDA fault spoils a whole process.
# At its limit it is interrupted, so that pytest still prints what it has.
stage() {
    local name=$1 start=$SECONDS limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS))
    local outcome="no time left"
    : >"$scratch/log"
    if ((limit > 0)); then
        timeout --signal=INT --kill-after=5 "$limit" "${@:3}" >"$scratch/log" 2>&1
        case $? in
            0) outcome=ok ;;
            124 | 137) outcome="stopped at its limit" ;;
            *) outcome=failed ;;
        esac
    fi
    [[ $outcome == ok ]] || failed=1
    { echo "#### $name" && cat "$scratch/log"; } >>"$out/log.txt"
    echo "| $name | $outcome | $((SECONDS - start)) |" | tee -a "$out/report.md" >&2
}

# rows PATTERN SECONDS: the benchmarks that match, their tables and their raw times.
rows() {
    rm -f "$scratch/raw"
    stage "Benchmarks: $1" "$2" "$python" -m pytest benchmarks/test_gpu.py -k "$1" -q --tb=short \
        -rN --benchmark-json="$scratch/raw"
    { echo && awk '/^=+ cover_fast =+$/ { on = 1; next } /^[=!]{3}| in [0-9.]+s/ { on = 0 } on' \
        "$scratch/log"; } >>"$scratch/tables"
    [[ ! -s $scratch/raw ]] || "$python" -m json.tool --compact "$scratch/raw" >>"$out/raw.jsonl"
}

# Most of the tests' time is Triton's compiler, which workers share out.
workers=()
if "$python" -c 'import xdist' 2>/dev/null; then workers=(-n auto --maxprocesses 8); fi
pytest=("$python" -m pytest -q --tb=short -m "not slow" --continue-on-collection-errors)

stage Build 110 "$python" setup.py build_ext --inplace
stage "First-use checks" 50 "$python" -m cover_fast info
{ printf '\n```\n' && cat "$scratch/log" && echo '```'; } >"$scratch/tables"
stage "Tests of ops, layers, search and training" 110 "${pytest[@]}" "${workers[@]}" -k "not host" \
    tests/ops tests/model tests/decoding/test_search.py tests/decoding/test_graph_search.py \
    tests/training/test_run.py::test_mixed_precision_stays_near_float32
stage "Tests of streams, graphs and sizes" 60 "${pytest[@]}" tests/gpu/test_device.py
rows "decoding and stock" 50
rows attention 50
rows convolutions 50
rows table 40
rows training 40
rows "decoding and compile" 90

cat "$scratch/tables" >>"$out/report.md"
cat "$out/report.md"
exit $failed
