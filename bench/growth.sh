#!/usr/bin/env bash
# What ten times as many clients, processes and rounds cost, in processor time and in entries of
# directories read. The model is tiny, so nearly all of it is the protocol's. Arguments are
# KEY=VALUE for every run.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/../tests/cli/lib.sh"
settings=("$@")
TIMEFORMAT='%U %S'

# cost SIZE COMMAND...: prints the median of three runs' seconds, and of their entries.
cost() {
    local turn
    for turn in 1 2 3; do
        { time entries_read "${@:2}" --set "shared_dir=run$1.$turn"; } 2>&1 | paste -s
    done >costs.txt
    echo "$(awk '{ print $2 + $3 }' costs.txt | sort -g | sed -n 2p)" "$(cut -f1 costs.txt | sort -g | sed -n 2p)"
}

# compare SIZE FUNCTION: the function prints the cost at the size that it is given.
compare() {
    local small large
    small=$("$2" "$1") large=$("$2" $((10 * $1)))
    echo "$1 $2 $small $large" | awk '{
        printf "measured: %d to %d %s: %.2f to %.2f s (%.1f times), %d to %d entries (%.1f times)\n",
            $1, 10 * $1, $2, $3, $5, $5 / $3, $4, $6, $6 / $4 }'
}

# Each client validates on all that is held out, so that must not grow with them.
clients() {
    rm -f data.tar
    PICTURES=$((10 * $1)) tiny_run "num_partitions=$1" "validation_fraction=$(awk "BEGIN { print 4 / $1 }")" "${settings[@]}"
    cost "$1" fedavg_worker --id "0-$(($1 - 1))"
}

processes() {
    PICTURES=4000 tiny_run "num_partitions=$1" "${settings[@]}"
    cost "$1" fedavg_launch
}

rounds() {
    tiny_run "num_epochs=$1" "${settings[@]}"
    cost "$1" fedavg_launch
}

test_clients() { compare 1000 clients; }
test_processes() { compare 30 processes; }
test_rounds() { compare 200 rounds; }

run_tests
