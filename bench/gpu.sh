#!/usr/bin/env bash
# Builds, checks and times the CUDA engine on a machine with a GPU. A part that fails stops no other.
# With arguments, runs only those parts. PYTHON names one with PyTorch for CUDA, torchvision, pytest,
# pytest-xdist, PyYAML and safetensors.
#
# For a machine that can install nothing, run the part `pack` elsewhere and take build-packed/ along.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
# shellcheck source=tools/prepare.sh
. tools/prepare.sh
python=${PYTHON:-python3}
packed=$PWD/build-packed/programs.tar.xz
export TEST_DEVICE=cuda FEDAVG_BUILD=${FEDAVG_BUILD:-$PWD/build}

# Without a toolkit, NVRTC may have come with PyTorch.
for folder in "$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"/nvidia/*/lib; do
    [ ! -d "$folder" ] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
done

build_here() {
    require_build_tools && require check:check && build "$FEDAVG_BUILD" -Dtests=enabled
}

# Each program finds the libraries beside it, so PyTorch's own are left alone.
part_pack() (
    set -e
    build_here
    install_packages patchelf
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    mkdir -p "$folder"/{lib,tests} "$(dirname "$packed")"
    cd "$FEDAVG_BUILD"
    programs=(fedavg_{bench,data,eval,inspect,launch,worker} tests/{libfixed_entropy.so,probe_gpu,test_gpu}
        src/library/libfedavg.so)
    cp -L --parents "${programs[@]}" "$folder"
    ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
        xargs cp -t "$folder/lib"
    cd "$folder"
    # shellcheck disable=SC2016
    patchelf --force-rpath --set-rpath '$ORIGIN/lib:$ORIGIN/../lib:$ORIGIN/../../lib' "${programs[@]}"
    tar -cf - . | xz -1 -T0 >"$packed"
)

part_build() {
    if [ -e "$packed" ] && [ ! -e "$FEDAVG_BUILD/build.ninja" ]; then
        echo "Using $packed, whatever the sources are now"
        mkdir -p "$FEDAVG_BUILD" && tar -xf "$packed" -C "$FEDAVG_BUILD"
    else
        build_here
    fi
}

part_tests() {
    CK_FORK=no "$FEDAVG_BUILD/tests/test_gpu" && tests/cli/gpu.sh
}

part_oracle() {
    "$python" -m pytest -q -rs -n 4 -k cuda tests/oracle/test_engine.py
}

part_python() {
    "$python" -m pytest -q -n 6 -k kills_change_no_bit tests/oracle/test_worker_resume.py
}

part_sanitizer() {
    local tool
    for tool in memcheck racecheck; do
        CK_FORK=no compute-sanitizer --tool $tool --error-exitcode 1 "$FEDAVG_BUILD/tests/test_gpu" || return
    done
}

part_times() {
    nvidia-smi -L
    "$python" bench/gpu.py
}

[ $# -gt 0 ] || set -- build tests times oracle python sanitizer
failed=()
for part in "$@"; do
    echo "== $part (at ${SECONDS}s)"
    "part_$part"
    status=$?
    [ $status = 0 ] || failed+=("$part")
done
echo "== ended after ${SECONDS}s; failed: ${failed[*]:-none}"
[ ${#failed[@]} = 0 ]
