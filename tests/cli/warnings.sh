#!/usr/bin/env bash
# No wrong result without a word, and no word that misleads.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

test_a_worker_that_is_left_out_is_named_everywhere() {
    local summary='worker 2 was left out of 4 of 4 rounds, so the model has learnt nothing from its data'
    tiny_run num_epochs=4 min_workers=2 round_timeout=0
    start 2 --set worker_timeout=0.2
    eventually test -e output/model_2_0.safetensors
    kill -STOP "${workers[2]}"
    rm output/model_2_0.safetensors
    expect 0 "$summary" fedavg_worker --id 0-1
    grep -q 'epoch 1/4 closed without worker 2' said.txt
    resume
    finish 2
    grep -q 'worker 2 is too late: 4 of 4 rounds have closed without it' 2.log
    tail -n 3 2.log | grep -q "$summary"
    expect 0 "warning: $summary" fedavg_status output
    expect 0 '"left_out": 4' fedavg_status output --json
    expect 0 "$summary" fedavg_report output --json -o report.html
    grep -q "$summary" report.html
    expect 0 "$summary" fedavg_launch
}

test_muon_says_that_it_rescales_pretrained_weights() {
    tiny_run
    fedavg_launch --set shared_dir=first
    expect 0 'muon rescales the weights of' fedavg_launch --set optimizer=muon --set init_from=first/model_final.safetensors
}

test_skewed_honest_workers_draw_no_warning() {
    PICTURES=600 tiny_run partition=sizes 'partition_sizes=[98, 1, 1]' client_fraction=0.67 num_epochs=6
    fedavg_launch
    expect 0 '"warnings": []' fedavg_status output --json
}

test_a_rollback_is_announced_and_ends_in_the_same_bits() {
    for harm in 'damage output/model_combined_3.safetensors' 'rm output/model_combined_3.safetensors'; do
        for fraction in 1 0.67; do
            rm -rf output calm
            tiny_run num_epochs=7 keep_rounds=1 client_fraction=$fraction
            fedavg_launch --set shared_dir=calm
            fedavg_launch --set num_epochs=4
            $harm
            expect 0 'the run goes back to model_init.safetensors' fedavg_launch
            [ -z "$(grep 'goes back' output/log.txt | cut -d ' ' -f 4 | sort | uniq -d)" ] # Each says it once.
            same_result output calm
            fedavg_report output --csv output.csv
            fedavg_report calm --csv calm.csv
            diff <(cut -d, -f2-9 output.csv) <(cut -d, -f2-9 calm.csv)
        done
    done
}

test_a_rollback_past_the_saved_state_says_that_the_result_differs() {
    tiny_run num_epochs=9 keep_rounds=all client_fraction=0.67
    fedavg_launch
    rm output/model_*_[2-8].safetensors output/state/worker_?_[01].safetensors
    expect 0 'is lost from output, so the result will differ' fedavg_launch
}

test_scaffold_stops_without_its_controls() {
    tiny_run strategy=scaffold optimizer=sgd min_workers=2
    fedavg_launch
    rm output/state/worker_2_*
    expect 1 "worker 2's SCAFFOLD controls of epoch 3/4 are lost" fedavg_worker --id 2 --set num_epochs=4
}

test_a_best_model_from_before_a_rollback_is_replaced() {
    tiny_run num_epochs=4 min_workers=2 keep_rounds=1 worker_timeout=0.3
    fedavg_launch --processes 1
    damage output/model_combined_3.safetensors
    expect 0 'model_best.safetensors was from before the rollback' fedavg_worker --id 1-2
    expect 0 'contributors: [{"worker":1,' fedavg_inspect show output/model_best.safetensors
    fedavg_inspect audit output
}

test_a_worker_that_is_never_there_when_drawn_has_taught_nothing() {
    tiny_run num_partitions=5 min_workers=2 client_fraction=0.6 worker_timeout=0.3 num_epochs=10
    expect 0 'left out of 8 of 10 rounds, so the model has learnt nothing' fedavg_worker --id 0-3
    expect 0 'some workers were left out' fedavg_report --table markdown output
}

test_an_audit_notices_a_damaged_sidecar() {
    tiny_run strategy=fedavgm
    fedavg_launch
    damage output/state/companion_2_*
    expect 1 'not shown to be sound: output/state/companion_2_' fedavg_inspect audit output
}

test_a_loss_that_is_not_finite_is_not_printed_as_a_number() {
    tiny_run num_partitions=1 num_epochs=1 'layers=[flatten, linear: {features: 8}, linear]' optimizer=sgd \
        batch_size=400 learning_rate=1e9 normalize_std=1e-9
    expect 0 'loss not finite, F1' fedavg_worker --id 0
    grep -q 'validation loss not finite' said.txt
    expect 0 'loss not finite, on' fedavg_eval output/model_final.safetensors data.tar
}

test_mixed_precision_notices_a_loss_that_is_not_finite() {
    tiny_run precision=mixed "layers=$WIDE_LAYERS" optimizer=sgd learning_rate=1e9
    expect 1 'loss is not finite' fedavg_launch
    [ ! -e output/model_combined_0.safetensors ]
}

test_an_audit_that_checks_no_round_fails() {
    tiny_run strategy=fedadam keep_rounds=1
    fedavg_launch
    expect 1 'no round could be checked' fedavg_inspect audit output
    expect 1 '"sound": false' fedavg_inspect audit output --json
}

test_an_audit_notices_another_final_or_best_model() {
    tiny_run
    fedavg_launch
    for swap in 'init final' 'combined_1 final' '0_2 final' 'init best' 'combined_1 best'; do
        rm -rf copy && cp -r output copy
        cp "copy/model_${swap% *}.safetensors" "copy/model_${swap#* }.safetensors"
        expect 1 "not shown to be sound: model_${swap#* }.safetensors is" fedavg_inspect audit copy
    done
    rm copy/metrics_*.json copy/model_best.safetensors # As a run of library workers has none.
    cp copy/model_{combined_1,final}.safetensors
    expect 1 'not of the last' fedavg_inspect audit copy
    rm output/model_final.safetensors
    expect 1 'model_final.safetensors is missing' fedavg_inspect audit output
}

test_one_screen_counts_in_one_way() {
    tiny_run num_epochs=4
    start 0
    eventually test -e output/model_0_0.safetensors
    eventually grep -q waiting 0.log
    expect 0 'epoch 1/4, waiting for 1 and 2' fedavg_status output
    grep -q 'to finish epoch 1/4' 0.log
    grep 'round 0' 0.log said.txt && false
    expect 0 '"round": 0' fedavg_status output --json
}

test_own_data_are_not_told_to_be_own() {
    tiny_run num_partitions=1 partition=own
    fedavg_launch
    fedavg_data generate other.tar --pictures 100 --classes 4 --size 8
    expect 2 'that this id began the run with' fedavg_worker --id 0 --set data_path=other.tar
    grep -q 'can go on from this run$' said.txt
}

test_status_finds_the_run_in_the_config() {
    expect 2 'there is no ./config.yml' fedavg_status
    tiny_run shared_dir=elsewhere
    expect 0 'will do' fedavg_status --check
    fedavg_launch
    expect 0 'finished, test accuracy' fedavg_status
}

run_tests
