#!/usr/bin/env bash
# What threads, crowding, averaging and the hand-over cost. It needs two idle cores.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/../tests/cli/lib.sh"

# rate PROCESSES OPTION...: pictures a second, summed over processes that run at once.
rate() {
    local count=$1
    shift
    for _ in $(seq "$count"); do
        taskset -c 0,1 fedavg_bench --json "$@" | field images_per_second &
    done | awk '{ sum += $1 } END { print sum }'
}

ratio() { awk "BEGIN { printf \"%.2f\", $1 / $2 }"; }

milliseconds() {
    local start=$EPOCHREALTIME
    "$@" >/dev/null
    ratio "($EPOCHREALTIME - $start)" 0.001
}

test_threads() {
    for model in SimpleCNN Resnet18 Resnet50 enet0; do
        echo "measured: $model on two threads against one:" \
            "$(ratio "$(rate 1 --model $model --threads 2)" "$(rate 1 --model $model)")"
    done
}

test_crowding() {
    fedavg_data generate data.tar --pictures 19200
    for workers in 2 5; do
        taken[workers]=$(milliseconds taskset -c 0,1 fedavg_launch --set data_path=data.tar --set num_epochs=2 \
            --set num_partitions=$workers --set shared_dir=run$workers --set validation_fraction=0)
    done
    echo "measured: five workers keep $(ratio "${taken[2]}" "${taken[5]}") of the throughput of two"
}

test_averaging_and_hand_over() {
    cd "$(mktemp -d -p /dev/shm)" # On tmpfs, fsync costs nothing.
    fedavg_data generate data.tar --pictures 1000
    fedavg_launch --set data_path=data.tar --set num_partitions=2 --set keep_rounds=all --set threads=1
    for round in {0..8}; do
        echo "$(sed -n "$((round + 2))p" output/workers/1.jsonl | field started)" \
            "$(stat -c %.4Y output/model_?_"$round".safetensors | sort -n | tail -n 1)"
    done | awk '{ print 1000 * ($1 - $2) }' | sort -n | sed -n '5s/.*/measured: the median hand-over takes & ms/p'
    # `verify` also takes statistics, so reading and checksumming alone is timed through a weight of 0.
    files=(output/model_?_?.safetensors)
    reading=$(milliseconds fedavg_average --weights "1$(printf ',0%.0s' "${files[@]:1}")" -o one.safetensors "${files[@]}")
    averaging=$(milliseconds fedavg_average -o all.safetensors "${files[@]}")
    echo "measured: averaging ${#files[@]} files takes $averaging ms; checking them and copying one, $reading ms"
    rm -r "$PWD"
}

run_tests
