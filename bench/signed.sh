#!/usr/bin/env bash
# What a masked round costs at the start of a run and after 2,000 rounds, and how many files are left.
# The model is tiny, so nearly all of it is the protocol's. Arguments are KEY=VALUE.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/../tests/cli/lib.sh"
settings=("$@")
TIMEFORMAT='%R %U %S'

# Takes the run from one round to another.
stretch() {
    local seconds
    seconds=$({ time fedavg_launch --set "num_epochs=$2" >launch.log 2>&1; } 2>&1)
    echo "$1 $2 $seconds $(find output/signatures -type f | wc -l)" | awk '{
        printf "measured: rounds %d to %d: %.1f ms each, %.1f ms of processor time; %d signatures\n",
            $1, $2, 1000 * $3 / ($2 - $1), 1000 * ($4 + $5) / ($2 - $1), $6 }'
}

test_rounds() {
    local key
    tiny_run layers='[flatten, linear]' batch_size=200 validation_fraction=0 secure_aggregation=true \
        roster=roster private_dir=private "${settings[@]}"
    key=$(fedavg_privacy keygen private)
    printf "%d $key\n" 0 1 2 >roster
    stretch 0 200
    stretch 200 1800
    stretch 1800 2000
}

run_tests
