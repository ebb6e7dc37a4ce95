#!/usr/bin/env bash
# Whole runs on the device in TEST_DEVICE, or else on the fake CUDA driver.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

device=${TEST_DEVICE:-cuda}
[ -n "${TEST_DEVICE:-}" ] || export LD_LIBRARY_PATH=$BUILD/tests/gpu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

needs_the_fake() {
    [ -z "${TEST_DEVICE:-}" ] || skip 'it is for the fake driver'
}

final() {
    field "$1" <"$2/metrics_final.json"
}

# Under SGD and smooth layers, rounding is all that parts the engines.
goes_as_on_the_cpu() {
    tiny_run optimizer=sgd learning_rate=0.1 num_epochs=2 'augment=[crop, flip]' crop_padding=1 \
        'layers=[conv: {channels: 8, padding: 1}, batch_norm, silu, avg_pool, dropout: {p: 0.1}, linear]' "$@"
    rm -rf output cpu
    fedavg_launch --set shared_dir=cpu
    for id in 0 2; do start $id --set "device_name=$device"; done
    start 1
    finish 0 1 2
    holds "($(final loss output) / $(final loss cpu) - 1) ^ 2 < 1e-8"
    ! same_result output cpu || return 1
    fedavg_inspect audit output
}

test_cpu_and_gpu_workers_share_a_run() {
    goes_as_on_the_cpu
    grep -q "with $device:[0-9] (.*) kernels" 0.log
    goes_as_on_the_cpu strategy=scaffold
    goes_as_on_the_cpu strategy=fedprox 'local_tensors=[1.*]'
    goes_as_on_the_cpu exchange=gradients
}

test_a_kill_changes_no_bit() {
    [ -z "${SANITIZED:-}" ] || skip 'it shows a sanitizer nothing new'
    PICTURES=1000 tiny_run "device_name=$device" num_epochs=12 lr_schedule=cosine learning_rate=0.02
    for id in 0 1 2; do start $id; done
    pause_when test -s output/workers/0.jsonl
    [ ! -e output/model_final.safetensors ]
    crash 0
    start 0
    resume
    finish 0 1 2
    fedavg_launch --set shared_dir=calm --processes 1
    same_result output calm
    holds "$(final accuracy output) > 0.8"
    for scorer in cpu "$device"; do
        fedavg_eval output/model_final.safetensors data.tar --device "$scorer" --json >scores.json
        holds "$(field accuracy <scores.json) == $(final accuracy output)"
    done
}

test_what_it_cannot_do_is_refused() {
    tiny_run "device_name=$device"
    expect 2 'numbered from 0' fedavg_launch --set "device_name=$device:99"
    expect 2 'after the colon comes the number' fedavg_worker --id 0 --set "device_name=$device:first"
    expect 2 'privacy: example or person needs device_name: cpu' fedavg_worker --id 0 --set privacy=example \
        --set privacy_epsilon=3 --set private_dir=private
    # Each layer's output takes 8 GB.
    expect 1 "of the device's memory" fedavg_worker --id 0 --set image_size=100 --set batch_size=65536 \
        --set "layers=[$(printf 'tanh, %.0s' {1..200}) linear]"
    [ "$device" != opencl ] || expect 2 'precision: mixed needs CUDA' fedavg_launch --set precision=mixed
    [ ! -e output ]
}

test_a_machine_that_cannot_serve_says_why() {
    needs_the_fake
    tiny_run device_name=cuda
    FAKE_CUDA_DEVICES=0 expect 2 'shows no GPU' fedavg_launch
    FAKE_CUDA_VERSION=11080 expect 1 'the driver is for CUDA 11' fedavg_launch
    FAKE_CUDA_ARCHITECTURE=75 expect 2 'precision: mixed needs' fedavg_launch --set precision=mixed
    FAKE_CUDA_MEGABYTES=1 expect 1 'does not fit with batches of 999' fedavg_launch --set batch_size=999
    FAKE_CUDA_WRONG=1 expect 1 "off from the CPU's" fedavg_launch
    [ ! -e output ]
}

# An empty file hides the library of that name.
test_a_missing_library_is_named() {
    needs_the_fake
    [ -z "${QEMU_SET_ENV:-}" ] || skip 'the emulator sets LD_LIBRARY_PATH'
    tiny_run device_name=cuda
    mkdir empty && touch empty/lib{cuda.so.1,OpenCL.so.1}
    LD_LIBRARY_PATH=empty expect 2 "NVIDIA's driver is not installed" fedavg_worker --id 0
    LD_LIBRARY_PATH=empty expect 2 'OpenCL is not installed' fedavg_worker --id 0 --set device_name=opencl
    rm empty/* && touch empty/libnvrtc.so.{12,13}
    LD_LIBRARY_PATH=empty:$LD_LIBRARY_PATH expect 1 'NVRTC is needed' fedavg_worker --id 0
    [ ! -e output ]
}

test_a_failing_device_publishes_nothing_wrong() {
    needs_the_fake
    tiny_run device_name=cuda num_partitions=1 num_epochs=2 batch_size=200
    FAKE_CUDA_LOG=calls.txt fedavg_launch --set shared_dir=calm
    for graph in $(seq "$(grep -c replayed calls.txt)"); do
        rm -rf output
        FAKE_CUDA_FAILS_AT=$graph expect 1 'unspecified launch failure' fedavg_worker --id 0
        fedavg_worker --id 0 2>again.log
        same_result output calm
        [ "$(final loss output)" = "$(final loss calm)" ]
    done
}

test_a_fault_inside_an_exchange_is_not_called_divergence() {
    needs_the_fake
    tiny_run topology=ring
    start 1
    start 2
    FAKE_CUDA_FAILS_AT=7 expect 1 'unspecified launch failure' fedavg_worker --id 0 --set device_name=cuda
    start 0
    finish 0 1 2
}

test_workers_are_spread_over_the_gpus() {
    needs_the_fake
    tiny_run device_name=cuda num_epochs=1
    export FAKE_CUDA_DEVICES=2
    FAKE_CUDA_LOG=all.txt expect 0 'has not been run on real hardware' fedavg_launch
    [ "$(grep device all.txt | sort | xargs)" = 'device 0 device 0 device 1' ]
    FAKE_CUDA_LOG=one.txt fedavg_launch --set device_name=cuda:1 --set shared_dir=other
    [ "$(grep device one.txt | xargs)" = 'device 1 device 1 device 1' ]
    FAKE_CUDA_LOG=sweep.txt fedavg_launch --sweep seed=0,1 --processes 1 --set shared_dir=sweep
    [ "$(grep device sweep.txt | sort | xargs)" = 'device 0 device 1' ]
}

# The difference between two runs is what their extra steps took.
test_a_step_is_two_graphs_and_one_wait_and_moves_no_weights() {
    needs_the_fake
    for size in 20 10; do
        tiny_run device_name=cuda num_partitions=1 num_epochs=1 validation_fraction=0 batch_size=$size shared_dir=$size
        FAKE_CUDA_LOG=$size.txt fedavg_launch
    done
    more() { awk -v what="$1" '$1 == what { sum += (FILENAME == "10.txt" ? 1 : -1) * ('"$2"') } END { print sum }' 10.txt 20.txt; }
    [ "$(more recorded 1)" = 0 ]
    tested=$(final samples 10)
    [ "$(more replayed 1)" = $((2 * 400 / 20 + (tested + 9) / 10 - (tested + 19) / 20)) ]
    # shellcheck disable=SC2016
    holds "$(more upload '$2') <= 20 * 32 && $(more download '$2') == 0"
    [ "$(more wait 1)" = $((400 / 20 + (tested + 9) / 10 - (tested + 19) / 20)) ]
}

test_mixed_precision_learns() {
    [ "$device" = cuda ] || skip 'it needs CUDA'
    tiny_run device_name=cuda num_epochs=10 "layers=$WIDE_LAYERS"
    fedavg_launch --set precision=mixed
    holds "$(final accuracy output) > 0.8"
    [ -n "${TEST_DEVICE:-}" ] || return 0 # The fake does not round.
    fedavg_launch --set shared_dir=exact
    ! same_result output exact
}

run_tests
