#!/usr/bin/env bash
# Many clients: partial sums, and what waiting costs.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

summed_run() {
    tiny_run num_partitions=8 partition=dirichlet strategy=fedavgm "$@"
    fedavg_launch --set shared_dir=plain --processes 2
    echo 'partial_sums: true' >>config.yml
}

test_sums_give_the_plain_result_however_the_ids_are_shared_out() {
    for settings in weighting=samples 'weighting=equal client_fraction=0.5 local_steps=2'; do
        rm -rf plain run*
        read -ra words <<<"$settings"
        summed_run "${words[@]}"
        for processes in 1 3 8; do
            fedavg_launch --set shared_dir=run$processes --processes $processes
            same_result run$processes plain
            fedavg_inspect audit run$processes
        done
    done
}

test_a_process_publishes_one_file_and_every_client_is_on_record() {
    summed_run
    fedavg_launch --processes 2
    [ "$(echo output/model_?_2.*)" = 'output/model_0_2.safetensors output/model_4_2.safetensors' ]
    expect 0 '8 updates, and its parent; 8 of them came in 2 sums, whose terms cannot be recomputed' \
        fedavg_inspect audit output
    [ "$(cat output/workers/?.jsonl | wc -l)" = 24 ]
    expect 0 '0-7: its trained model, in an unmasked sum' fedavg_privacy exposure output
    expect 1 'model_4_2.safetensors' fedavg_eval output/model_4_2.safetensors data.tar
    damage output/model_4_2.safetensors
    expect 1 'round 2 is at fault' fedavg_inspect audit output
}

test_a_sum_outlasts_its_process_and_other_ranges_of_ids() {
    summed_run
    fedavg_worker --id 0-2 2>first.log &
    workers[0]=$!
    fedavg_worker --id 5-7 2>last.log &
    workers[5]=$!
    eventually test -e output/model_0_0.safetensors -a -e output/model_5_0.safetensors
    crash 0
    crash 5
    [ "$(fedavg_status --json output | grep -o '"delivered": true' | wc -l)" = 6 ]
    fedavg_worker --id 0-1 2>low.log &
    fedavg_worker --id 2-7
    wait $!
    same_result output plain
}

test_a_damaged_sum_is_trained_again() {
    summed_run
    fedavg_worker --id 4-7 --events 2>high.log &
    workers[4]=$!
    fedavg_worker --id 0-2 2>low.log &
    workers[0]=$!
    eventually test -e output/model_4_0.safetensors
    damage output/model_4_0.safetensors
    fedavg_worker --id 3
    finish 0 4
    events resent high.log
    same_result output plain
}

test_what_cannot_be_summed_is_refused_by_name() {
    tiny_run partial_sums=true optimizer=sgd
    for setting in exchange=gradients exchange=none strategy=median async_buffer=2 cross_site=true; do
        expect 2 "partial_sums cannot be combined with ${setting%=*}" fedavg_worker --id 0 --set $setting
    done
}

test_a_stored_run_of_sums_opens_and_resumes() {
    cp -r "$ROOT"/tests/fixtures/summed/. "$ROOT"/tests/fixtures/format_1/data.tar .
    expect 0 'round 1: agrees' fedavg_inspect audit output
    expect 0 'resuming at epoch 3/3' fedavg_launch --set num_epochs=3 --processes 2
    begin_again
    fedavg_launch --set num_epochs=3 --set shared_dir=fresh
    fedavg_inspect diff --tolerance 1e-3 {output,fresh}/model_final.safetensors
}

# One listing a round by one worker would come to 5,000 entries in the first run, and one by each
# id to 10,000 a round in the second.
test_listings_do_not_grow_with_rounds_or_workers() {
    export ASAN_OPTIONS=verify_asan_link_order=0
    tiny_run worker_timeout=999 num_epochs=100 optimizer=sgd batch_size=200
    holds "$(entries_read fedavg_launch --set shared_dir=rounds) < 2500"
    tiny_run worker_timeout=999 num_partitions=100
    holds "$(entries_read fedavg_worker --id 0-99 --set shared_dir=ids) < 5000"
}

test_a_process_with_many_ids_keeps_them_all() {
    tiny_run num_partitions=200 num_epochs=100000 worker_timeout=0.5 private_dir=private threads=1
    fedavg_worker --id 0-199 2>all.log &
    eventually test -e output/model_199_0.safetensors
    for id in 50 120 199; do
        expect 2 "worker $id is already running" fedavg_worker --id $id --set private_dir=other
    done
}

run_tests
