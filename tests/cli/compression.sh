#!/usr/bin/env bash
# compression: int8 and topk in whole runs. schemes.sh crashes them.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

LAYERS='layers=[flatten, linear: {features: 1024}, relu, linear]'

# recorded FOLDER ID FIELD: in the last round.
recorded() {
    tail -n 1 "$1/workers/$2.jsonl" | field "$3"
}

test_both_directions_shrink_and_the_records_match_the_files() {
    tiny_run "$LAYERS" keep_rounds=all
    for kind in none int8 topk; do fedavg_launch --set shared_dir=$kind --set compression=$kind; done
    [ "$(recorded int8 1 bytes_sent)" = "$(stat -c %s int8/model_1_2.safetensors)" ]
    for figure in bytes_sent bytes_received; do
        for id in 0 1; do
            holds "$(recorded none $id $figure) > 3.7 * $(recorded int8 $id $figure)"
            holds "$(recorded none $id $figure) > 10 * $(recorded topk $id $figure)"
        done
    done
    fedavg_inspect diff --tolerance 0.002 {none,int8}/model_combined_0.safetensors
    expect 0 'round 2: agrees' fedavg_inspect audit topk
    expect 2 'holds no weights' fedavg_average -o mean.safetensors int8/model_{0,1}_2.safetensors
    grep -q '"compression": "int8"' int8/run.json
}

# Of the whole model, only the header is read.
test_a_follower_needs_the_change_or_the_whole_model_but_not_both() {
    tiny_run "$LAYERS" compression=topk num_partitions=2 num_epochs=2 keep_rounds=all
    fedavg_launch --set shared_dir=calm
    for lost in model change; do
        rm -rf output
        start 0
        eventually test -e output/model_0_0.safetensors
        kill -STOP "${workers[0]}"
        start 1
        eventually test -e output/model_1_0.safetensors
        kill -STOP "${workers[1]}"
        kill -CONT "${workers[0]}"
        eventually test -e output/model_0_1.safetensors
        signal_all STOP
        if [ $lost = model ]; then
            cp output/model_combined_0.safetensors whole
            damage output/model_combined_0.safetensors
        else
            change=$(grep -al 'places\.' output/state/companion_0_*)
            damage "$change"
        fi
        kill -CONT "${workers[1]}"
        eventually test -e output/model_1_1.safetensors
        [ $lost = change ] || cp whole output/model_combined_0.safetensors
        resume
        finish 0 1
        same_result output calm
        if [ $lost = model ]; then [ ! -e output/rejected ]; else ls output/rejected/companion_0_*; fi
    done
}

test_a_branch_and_a_private_run_keep_what_was_not_sent() {
    tiny_run "$LAYERS" compression=topk keep_rounds=all
    fedavg_launch
    fedavg_launch --set shared_dir=branch --set branch_from=output/model_combined_0.safetensors
    same_result output branch
    fedavg_launch --set shared_dir=noisy --set privacy=example --set privacy_epsilon=8 --set private_dir=private
    fedavg_inspect audit noisy
}

test_a_stored_run_opens_and_resumes() {
    cp -r "$ROOT"/tests/fixtures/compressed/. "$ROOT"/tests/fixtures/format_1/data.tar .
    expect 0 'round 1: agrees' fedavg_inspect audit output
    expect 0 'resuming at epoch 3/3' fedavg_launch --set num_epochs=3
    begin_again
    fedavg_launch --set num_epochs=3 --set shared_dir=fresh
    fedavg_inspect diff --tolerance 1e-3 {output,fresh}/model_final.safetensors
}

test_what_cannot_be_compressed_is_refused_by_name() {
    tiny_run compression=int8
    for setting in exchange=gradients exchange=none topology=ring; do
        expect 2 "compression: int8 cannot be combined with ${setting/=/: }" fedavg_worker --id 0 --set $setting
    done
    expect 2 'cannot be combined with secure_aggregation' fedavg_worker --id 0 --set secure_aggregation=true
    [ ! -e output ]
}

run_tests
