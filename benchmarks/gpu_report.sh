#!/usr/bin/env bash
# Builds the kernels, and then tests them on a GPU (check), times them (measure), tests every kind
# of search (search), or does all three. Each part needs no network, and stops within eight minutes.
#
# Usage: benchmarks/gpu_report.sh [--rehearse] [check|measure|search] [FOLDER]
#
# Results are added to report.md, log.txt and raw.jsonl in FOLDER (default gpu-report) as they come.
# --rehearse runs the same stages on the CPU, at tiny sizes. PYTHON names an interpreter that has a
# CUDA build of torch. The report starts by naming whatever else it lacks.
set -uo pipefail

rehearsal= parts=(check measure search) folder=gpu-report
for argument; do
    case $argument in
        --rehearse) rehearsal=1 ;;
        check | measure | search) parts=("$argument") ;;
        -*) sed -n 's/^# Usage/usage/p' "$0" >&2 && exit 2 ;;
        *) folder=$argument ;;
    esac
done

python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)') || exit 1
if [[ $rehearsal ]]; then
    export COVER_FAST_REHEARSAL=1 CUDA_VISIBLE_DEVICES=
    gpu="a rehearsal on the CPU"
elif ! gpu=$("$python" -c 'import torch; print(torch.cuda.get_device_name())' 2>/dev/null); then
    echo "gpu_report.sh: $python has no torch that finds a GPU" >&2
    exit 1
fi
mkdir -p "$folder" && out=$(cd "$folder" && pwd) || exit 1
cd "$(dirname "$0")/.." || exit 1
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
cores=$(env -u OMP_NUM_THREADS nproc) failed=0
workers=$((cores < 8 ? cores : 8))
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} MAX_JOBS=${MAX_JOBS:-$cores} PYTHONUNBUFFERED=1

say() { tee -a "$out/report.md"; }

# stage NAME SECONDS COMMAND...: in a process of its own, since a CUDA fault spoils a whole process.
# It also has the time that earlier stages left over. At its limit it is interrupted, so that pytest
# still prints what it has. A rehearsal, on a smaller machine, has five times as long.
stage() {
    local name=$1 start=$SECONDS outcome="no time left"
    ((deadline += $2 * (rehearsal ? 5 : 1)))
    echo "#### $name" >>"$out/log.txt"
    : >"$scratch/log"
    if ((deadline > SECONDS)); then
        timeout --signal=INT --kill-after=5 $((deadline - SECONDS)) "${@:3}" >"$scratch/log" 2>&1
        case $? in
            0) outcome=ok ;;
            124 | 137) outcome="stopped at its limit" ;;
            *) outcome=failed ;;
        esac
    fi
    cat "$scratch/log" >>"$out/log.txt"
    printf '\n## %s: %s, %d s\n' "$name" "$outcome" $((SECONDS - start)) | say
    [[ $outcome == ok ]] || failed=1
}

# quote LINES: the end of the last stage's output.
quote() { { printf '\n```\n' && tail -n "$1" "$scratch/log" && echo '```'; } | say; }

# The CPU modules come first and alone, so that a failure of nvcc does not lose them.
build() {
    stage "Dependencies" 5 "$python" benchmarks/gpu_dependencies.py
    quote 3
    stage "Build for the CPU" 90 env COVER_FAST_BUILD_CUDA=0 "$python" setup.py build_ext --inplace
    stage "Build for the GPU" 60 "$python" setup.py build_ext --inplace
}

# tests NAME SECONDS FILE...: with one thread to a worker. A rehearsal only collects them, since the
# test suite runs them on the CPU anyway.
tests() {
    local options=(-q --tb=short -k "not host" --continue-on-collection-errors)
    if [[ $rehearsal ]]; then
        options+=(--collect-only -qq)
    elif ((workers > 1)) && "$python" -c 'import xdist' 2>/dev/null; then
        options+=(-n "$workers")  # most of their time is Triton's compiler
    fi
    stage "Tests of $1" "$2" env OMP_NUM_THREADS=1 "$python" -m pytest "${options[@]}" "${@:3}"
    quote 15
}

# rows NAME SECONDS PATTERN: the benchmarks that match, their tables and their raw times.
rows() {
    rm -f "$scratch/raw"
    stage "$1" "$2" "$python" -m pytest benchmarks/test_gpu.py -k "$3" -q --tb=short -rN \
        ${rehearsal:+--threads=1} --benchmark-json="$scratch/raw"
    { echo && awk '/^=+ cover_fast =+$/ { on = 1; next } /^[=!][=!][=!]|^[0-9]+ .* in [0-9.]+s/ {
        on = 0 } on' "$scratch/log"; } | say
    [[ ! -s $scratch/raw ]] || "$python" -m json.tool --compact "$scratch/raw" >>"$out/raw.jsonl"
}

# In each part the most valuable stages come first, and their seconds add up to at most 465.
check() {
    build
    stage "Self-tests" 60 "$python" -m cover_fast info --check
    quote 20
    tests "graphs and one search" 75 tests/gpu/test_cuda_graphs.py tests/gpu/test_waits.py \
        tests/decoding/test_graph_search.py::test_a_step_has_9_launches_and_copies_no_state \
        tests/decoding/test_graph_search.py::test_eight_threads_on_one_engine
    tests "ops" 80 -m "not slow" tests/ops tests/gpu/test_precision.py
    tests "layers and training" 45 -m "not slow" tests/model \
        tests/training/test_run.py::test_mixed_precision_stays_near_float32
    workers=1 tests "streams and large sizes" 50 tests/gpu/test_device.py  # one fills the GPU
}

measure() {
    build
    rows "Decoding" 45 "decoding and stock"
    rows "Decoding in float32" 20 float32
    rows "Decoding with real lengths" 25 real_lengths
    rows "The bundled model" 25 bundled
    rows "Attention" 35 attention
    rows "Convolutions" 35 convolutions
    rows "The encoder" 30 encoder
    rows "Training" 25 training
    rows "The paper's table" 30 table
    rows "Decoding against torch.compile" 40 "decoding and compile"
}

# A part of its own, since Triton compiles dozens of kernels for these tests' many models.
search() {
    build
    tests "searches" 310 tests/decoding/test_graph_search.py tests/decoding/test_search.py
}

deadline=0
for part in "${parts[@]}"; do
    printf '\n# %s: %s, %s\n' "$part" "$gpu" "$(date -u '+%F %R UTC')" | say
    "$part"
    deadline=$SECONDS
done
exit $failed
