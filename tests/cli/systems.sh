#!/usr/bin/env bash
# What differs from one system to the next: its libraries, and what starts our programs.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

test_threads_do_not_change_the_bits_with_an_openmp_openblas() {
    local openmp
    openmp=/usr/lib/$(uname -m)-linux-gnu/openblas-openmp
    [ -d "$openmp" ] || skip 'needs libopenblas0-openmp'
    # Job scripts set a count of threads. With these kernels and sizes, a product that OpenBLAS
    # shares out rounds differently.
    export LD_LIBRARY_PATH=$openmp OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive OPENBLAS_CORETYPE=Prescott FEDAVG_KERNELS=blas
    tiny_run num_partitions=1 num_epochs=1 batch_size=100 \
        'layers=[conv: {channels: 72}, relu, conv: {channels: 56}, flatten, linear: {features: 200}, relu, linear]'
    for threads in 1 4; do fedavg_launch --set threads=$threads --set shared_dir=$threads; done
    same_result 1 4
}

test_peak_memory_is_not_that_of_the_parent() {
    local bench=(fedavg_bench --batch-size 1 --image-size 8 --seconds 0 --json) alone
    alone=$("${bench[@]}" | field peak_megabytes)
    # shellcheck disable=SC2016 # The inner shell expands it.
    bash -c 'printf -v ballast "%$1s" && shift && exec "$@"' - $((3000000 * ${alone%.*})) "${bench[@]}" >bench.json
    holds "$alone > 1 && $(field peak_megabytes <bench.json) < 1.5 * $alone"
}

test_a_pipe_that_stays_silent_does_not_hold_up_an_array_task() {
    tiny_run num_partitions=1 num_epochs=1
    mkfifo silent
    SGE_TASK_ID=1 timeout 60 fedavg_worker <>silent
}

# Leaves pkg-config with what Fedora has of OpenBLAS, which is nothing, and Ubuntu 22.04 of jansson.
hide_package_files() {
    local folder folders
    mkdir found
    IFS=: read -ra folders <<<"${PKG_CONFIG_PATH:-}:$(pkg-config --variable pc_path pkg-config)"
    for folder in "${folders[@]}"; do cp -n "$folder"/*.pc found 2>/dev/null || true; done
    rm -f found/openblas.pc
    sed -i 's/^Version:.*/Version: 2.13.1/' found/jansson.pc
    export PKG_CONFIG_LIBDIR=$PWD/found PKG_CONFIG_PATH='' CMAKE=false
}

test_the_build_finds_openblas_as_fedora_has_it() {
    pkg-config --exists openblas || skip 'needs openblas.pc to find the headers'
    mkdir include
    ln -s "$(pkg-config --variable includedir openblas)" include/openblas
    echo '#error This is the header of another BLAS.' >include/cblas.h
    hide_package_files
    export CPATH=$PWD/include
    meson setup -Dtests=disabled build "$ROOT"
    ninja -C build src/libengine.a.p/{kernels_blas_threads,aggregate_blas_algebra}.c.o \
        src/libkernels_blas.a.p/kernels_multiply_blas.c.o
    rm include/openblas
    mkdir include/openblas && touch include/openblas/cblas.h
    expect 1 'or openblas-devel' meson setup without "$ROOT"
}

test_nothing_needs_a_jansson_after_2_13() {
    nm -Du "$BUILD"/fedavg_worker "$BUILD"/src/library/libfedavg.so >needed
    grep -q json_object_get needed
    if grep -E 'json_object_((get|set|del)n|iter_key_len)' needed; then return 1; fi
}

run_tests
