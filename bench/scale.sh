#!/usr/bin/env bash
# How the protocol scales: 200 processes, the leader's memory and time, 200 rounds, and idle cost.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/../tests/cli/lib.sh"

peak_kilobytes() { awk '/VmHWM/ { print $2 }' "/proc/$1/status"; }
processor_ms() { cat /proc/"$1"/task/*/schedstat | awk '{ sum += $1 } END { print sum / 1e6 }'; }

test_two_hundred_processes() {
    PICTURES=4000 tiny_run num_partitions=200
    SECONDS=0
    fedavg_launch
    echo "measured: 200 processes finished 3 rounds in $SECONDS s"
    fedavg_inspect audit output
}

# One process delivers all the other updates of SimpleCNN first, so that the leader only combines.
test_the_leader() {
    for count in 20 200; do
        tiny_run num_partitions=$count num_epochs=2 model_name=SimpleCNN layers=[] image_size=32 optimizer=sgd \
            validation_fraction=0 threads=1 batch_size=2 shared_dir=run$count
        start 0
        eventually test -e run$count/model_0_0.safetensors
        kill -STOP "${workers[0]}"
        fedavg_worker --id 1-$((count - 1)) --set worker_timeout=999 --events 2>others.log &
        eventually events '\(waiting\|blocked\)' others.log
        kill $! && fails $!
        before=$(processor_ms "${workers[0]}")
        kill -CONT "${workers[0]}"
        eventually test -e run$count/model_0_1.safetensors
        busy=$(processor_ms "${workers[0]}")
        sleep 3
        settled=$(processor_ms "${workers[0]}")
        sleep 10
        awk -v count=$count -v peak="$(peak_kilobytes "${workers[0]}")" -v before="$before" -v busy="$busy" \
            -v settled="$settled" -v idle="$(processor_ms "${workers[0]}")" 'BEGIN {
            printf "measured: %d updates: %.1f MB, %.0f ms to combine; waiting for the rest costs %.2f%% of a core\n",
                count, peak / 1000, busy - before, (idle - settled) / 100 }'
        crash 0
        rm -r run$count others.log
    done
}

test_two_hundred_rounds() {
    tiny_run num_epochs=100000 model_name=SimpleCNN layers=[] image_size=32 batch_size=8 threads=1 \
        partition=sizes 'partition_sizes=[40, 40, 40]' validation_fraction=0.02 learning_rate=0.001
    for id in 0 1 2; do start $id; done
    for round in 20 200; do
        eventually test -e output/metrics_$round.json
        echo "measured: round $round: the leader has peaked at $(peak_kilobytes "${workers[0]}") kB," \
            "and the directory holds $(du -sm output 2>/dev/null | cut -f1) MB"
    done
}

run_tests
