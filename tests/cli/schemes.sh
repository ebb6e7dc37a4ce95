#!/usr/bin/env bash
# Every way to federate learns, and keeps its promise when workers are killed.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

# Kills the leader and then a follower in mid-run.
disturb() {
    # The falling rate steadies the last epochs, whose accuracy would otherwise hang on rounding.
    PICTURES=1000 tiny_run num_epochs=12 lr_schedule=cosine learning_rate=0.02 "$@"
    for id in 0 1 2; do start $id; done
    for id in 0 2; do
        pause_when test -s output/workers/$id.jsonl
        [ ! -e output/model_final.safetensors ]
        [ ! -e output/model_${id}_final.safetensors ]
        crash $id
        start $id
        resume
    done
    finish 0 1 2
}

survives_bit_for_bit() {
    disturb "$@"
    if [ -z "${SANITIZED:-}" ]; then # A calm run shows a sanitizer nothing new, and doubles its time.
        fedavg_launch --set shared_dir=calm
        same_result output calm
    fi
    holds "$(field accuracy <output/metrics_final.json) > ${LEAST_ACCURACY:-0.8}"
    fedavg_inspect audit output
}

test_local_epochs() { survives_bit_for_bit local_epochs=2 weighting=equal optimizer_state=reset partition=dirichlet; }
test_fedadam() { survives_bit_for_bit strategy=fedadam server_learning_rate=0.03; }
test_fedyogi() { survives_bit_for_bit strategy=fedyogi server_learning_rate=0.03; }
test_fedprox() { survives_bit_for_bit strategy=fedprox partition=classes classes_per_partition=3; }
test_scaffold() { survives_bit_for_bit strategy=scaffold optimizer=sgd learning_rate=0.2; }
test_scaffold_with_local_steps() { survives_bit_for_bit strategy=scaffold optimizer=sgd learning_rate=0.2 local_steps=5; }
test_median() { survives_bit_for_bit strategy=median; }
test_trimmed_mean() { survives_bit_for_bit strategy=trimmed_mean trim_fraction=0.34; }
test_client_fraction() { survives_bit_for_bit client_fraction=0.67; }
test_int8() { survives_bit_for_bit compression=int8 strategy=fedavgm server_momentum=0.5; }
test_topk() { survives_bit_for_bit compression=topk topk_fraction=0.05 local_steps=5; }
test_gradients() { survives_bit_for_bit exchange=gradients; }
test_muon() { survives_bit_for_bit optimizer=muon momentum=0.7 learning_rate=0.1 lr_schedule=linear exchange=gradients; }
test_powersgd() { survives_bit_for_bit exchange=gradients compression=powersgd powersgd_after_step=3; }
test_ring() { survives_bit_for_bit topology=ring local_steps=2; }
test_groups() { survives_bit_for_bit exchange=gradients topology=groups resync_every=4 groups_after_step=5; }

test_groups_compressed() {
    survives_bit_for_bit exchange=gradients topology=groups resync_every=4 resync=low_rank compression=powersgd \
        powersgd_rank=4
}

test_auto_freeze() {
    for exchange in parameters gradients; do
        mkdir $exchange
        cd $exchange
        # The small batch norm moves least, so the layer before it freezes and stays poor. Chance is 0.25.
        LEAST_ACCURACY=0.5 survives_bit_for_bit auto_freeze=true exchange=$exchange \
            'layers=[conv: {channels: 16, kernel: 5}, batch_norm, relu, flatten, linear]'
        expect 0 'frozen_blocks: ' fedavg_inspect show output/model_final.safetensors
        expect 1 'tensors differ' fedavg_inspect diff output/model_combined_{10,11}.safetensors
        grep -Eq '^0.weight +0 ' said.txt
        cd ..
    done
}

test_frozen_gradients_are_not_sent() {
    tiny_run exchange=gradients num_epochs=1 optimizer=sgd
    fedavg_launch
    fedavg_launch --set shared_dir=frozen --set freeze_before=9
    holds "$(field bytes_written <frozen/workers/1.jsonl) * 3 < $(field bytes_written <output/workers/1.jsonl)"
}

test_local_steps_rejoin_at_the_newest_model() {
    disturb local_steps=5 partition=sizes 'partition_sizes=[1, 2, 3]' record_steps=true validate_every=7
    holds "$(field accuracy <output/metrics_final.json) > 0.8"
    fedavg_inspect audit output
    [ "$(find output -name 'metrics_[0-9]*' | wc -l)" = 12 ]
    [ "$(wc -l <output/workers/1.steps.jsonl)" = $((12 * 29)) ]
    [ "$(grep -c validation_accuracy output/workers/1.steps.jsonl)" = $((12 * 29 / 7)) ]
}

test_asynchronous_rounds_outlast_crashes() {
    PICTURES=1000 tiny_run num_epochs=12 lr_schedule=cosine learning_rate=0.02 async_buffer=2 keep_rounds=all
    for id in 0 1 2; do start $id; done
    for id in 0 2; do
        pause_when test -e output/model_combined_$((id + 1)).safetensors
        crash $id
        start $id
        resume
    done
    finish 0 1 2
    fedavg_inspect audit output
    holds "$(field accuracy <output/metrics_final.json) > 0.7"
    fedavg_launch --set shared_dir=branch --set branch_from=output/model_final.safetensors --set num_epochs=13 2>branch.log
    expect 1 0 grep -c 'client state' branch.log
    for setting in min_workers=2 round_timeout=1 strategy=median exchange=gradients auto_freeze=true; do
        expect 2 "async_buffer cannot be combined with ${setting%=*}" fedavg_worker --id 0 --set $setting
    done
    expect 2 'async_buffer cannot exceed num_partitions' fedavg_worker --id 0 --set async_buffer=4
}

test_a_stored_asynchronous_run_opens_and_resumes() {
    cp -r "$ROOT"/tests/fixtures/asynchronous/. "$ROOT"/tests/fixtures/format_1/data.tar .
    expect 0 'round 1: agrees' fedavg_inspect audit output
    expect 0 'resuming at epoch 3/3' fedavg_launch --set num_epochs=3
    expect 0 'round 2: agrees' fedavg_inspect audit output
}

test_alone() {
    disturb exchange=none num_epochs=150 # Nobody waits, so one could finish before it is killed.
    expect 0 'Worker 2 alone: Test accuracy' fedavg_launch --set shared_dir=calm --processes 2
    for id in 0 1 2; do fedavg_inspect diff {output,calm}/model_${id}_final.safetensors; done
    expect 1 'tensors differ' fedavg_inspect diff output/model_{0,1}_final.safetensors
}

test_many_ids_in_two_processes() {
    tiny_run num_partitions=12 client_fraction=0.25 num_epochs=6 local_steps=3
    fedavg_launch
    fedavg_launch --set shared_dir=shared --processes 2
    same_result output shared
    expect 2 'needs a process of its own' fedavg_launch --processes 2 --set client_fraction=1 --set topology=ring
}

run_tests
