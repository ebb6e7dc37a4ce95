#!/usr/bin/env bash
# Time and memory at the usual size and at ten times that: pictures, checkpoints and records.
# It needs GNU time, and 5 GB in TMPDIR.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/../tests/cli/lib.sh"

grey_pixel=iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==

measure() {
    local what=$1
    shift
    command time -f '%U %S %M' -o usage "$@" >measured.log 2>&1
    awk -v what="$what" '{ printf "measured: %s: %.2f s + %.2f s in the kernel, %.0f MB\n", what, $1, $2, $3 * 1024 / 1e6 }' usage
}

test_picture_files() {
    base64 -d <<<$grey_pixel >many
    bytes=$(stat -c %s many)
    for _ in {1..18}; do cat many many >twice && mv twice many; done
    for count in 50000 500000; do
        for class in a b; do
            mkdir -p $count/train/$class
            head -c $((count * bytes / 2)) many | split -b "$bytes" -da 6 --additional-suffix=.png - $count/train/$class/
        done
        tiny_run data_path=$count num_partitions=1 num_epochs=1 image_size=32 batch_size=64 threads=1 'layers=[flatten, linear]'
        measure "one worker, an epoch on $count picture files" fedavg_worker --id 0
    done
}

test_checkpoints() {
    for megabytes in 100 1000; do
        bytes=$((megabytes * 1000000))
        printf '\x60\0\0\0\0\0\0\0%-96s' "{\"a\":{\"dtype\":\"F32\",\"shape\":[$((bytes / 4))],\"data_offsets\":[0,$bytes]}}" >plain.safetensors
        truncate -s +$bytes plain.safetensors
        fedavg_average -o stamped.safetensors plain.safetensors
        measure "verify, $megabytes MB" fedavg_inspect verify stamped.safetensors
        measure "diff, $megabytes MB" fedavg_inspect diff {plain,stamped}.safetensors
        measure "average two, $megabytes MB" fedavg_average -o out.safetensors {plain,stamped}.safetensors
        measure "convert to .pth, $megabytes MB" fedavg_convert stamped.safetensors out.pth
        measure "convert from .pth, $megabytes MB" fedavg_convert out.pth out.safetensors
        rm out.pth ./*.safetensors
    done
}

test_records() {
    for epochs in 10 100; do
        tiny_run num_partitions=5 num_epochs=$epochs shared_dir=run$epochs keep_rounds=all record_steps=true
        measure "a run of $epochs epochs" fedavg_launch
        measure "report, $epochs epochs" fedavg_report run$epochs -o report.html --csv report.csv
        measure "audit, $epochs epochs" fedavg_inspect audit run$epochs
    done
}

run_tests
