#!/usr/bin/env bash
# Whose pictures a figure is on, sites' own models, and traffic.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

# A metrics file without the names of its run and its model, which differ from run to run.
figures() {
    grep -v '"run"\|crc32' "$1"
}

sum_of() {
    grep -ho "\"$1\": *[0-9]*" "${@:2}" | awk -F: '{ sum += $2 } END { print sum + 0 }'
}

test_each_site_prints_its_own_figures_and_the_pooled_ones() {
    tiny_run partition=own learning_rate=0.002
    make_sites
    train_sites
    for id in 0 1 2; do
        fedavg_eval output/model_final.safetensors $id.tar >eval.log
        accuracy=$(grep -o -m1 'accuracy [0-9.]*%' eval.log)
        grep "^Site $id: test $accuracy, AUC .*, on its own $((20 + 20 * id)) examples" 0.log
        diff <(grep '^Site\|^Test' 0.log) <(grep '^Site\|^Test' $id.log)
    done
    grep 'on 120 examples, pooled from the 3 sites' 1.log
    grep 'combined: validation .* on 63 examples at 3 sites' ./?.log
    grep 'validation has only 15 examples' 0.log
    fedavg_inspect audit output
}

test_pooled_figures_survive_the_leaders_death() {
    tiny_run partition=own num_epochs=30 patience=1 best_by=auc learning_rate=0.05 cross_site=true worker_timeout=0.3
    make_sites
    train_sites --set shared_dir=calm
    grep 'stopping early' 0.log
    start_sites
    pause_when test -e output/model_combined_1.safetensors
    crash 0
    resume
    start 0 --set data_path=0.tar
    finish 0 1 2
    for file in calm/metrics_*; do diff <(figures "$file") <(figures "output/${file#calm/}"); done
    fedavg_inspect diff {calm,output}/model_best.safetensors
}

test_a_site_that_is_missing_is_named_and_adds_its_figures_later() {
    tiny_run partition=own min_workers=2 worker_timeout=0.3 num_epochs=2
    make_sites
    for id in 1 2; do start $id --set data_path=$id.tar; done
    finish 1 2
    grep "lack worker 0's" 1.log
    expect 0 '100 examples at 2 of 3 sites' fedavg_report output
    expect 0 'on 120 examples' fedavg_worker --id 0 --set data_path=0.tar
}

test_a_site_with_fewer_epochs_does_not_wait_for_those_that_go_on() {
    tiny_run partition=own num_epochs=3 'local_tensors=[1.*]' cross_site=true
    make_sites
    train_sites --set shared_dir=calm
    train_sites --set num_epochs=2
    rm output/state/scores_* output/metrics_{1,final}.json output/model_?_final.safetensors
    start 0 --set data_path=0.tar --set num_epochs=2
    eventually compgen -G 'output/state/scores_*'
    for id in 1 2; do start $id --set data_path=$id.tar; done
    finish 0
    grep "lack worker 1's" 0.log
    start 0 --set data_path=0.tar
    finish 0 1 2
    for file in calm/metrics_*; do diff <(figures "$file") <(figures "output/${file#calm/}"); done
}

test_a_site_without_test_pictures_is_left_out_of_the_test() {
    tiny_run partition=own cross_site=true shared_dir=output
    make_sites
    mkdir untested && tar -xf 0.tar -C untested && rm 0.tar untested/test_* && mv untested 0.tar
    train_sites
    grep 'on 100 examples, pooled from the 2 sites' 0.log
    [ "$(field data <output/metrics_0_cross_site.json)" = '"validation"' ]
}

test_local_tensors_give_each_id_a_model_whatever_the_processes() {
    for scheme in strategy=fedprox 'strategy=scaffold optimizer=sgd client_fraction=0.67' local_steps=5; do
        rm -rf output one
        read -ra words <<<"$scheme"
        tiny_run partition=dirichlet 'local_tensors=["1.*", "8.*"]' cross_site=true "${words[@]}"
        fedavg_launch
        fedavg_launch --set shared_dir=one --processes 1 --set num_epochs=2
        fedavg_launch --set shared_dir=one --processes 2
        for id in 0 1 2; do fedavg_inspect diff {output,one}/model_${id}_final.safetensors; done
        diff <(figures output/metrics_final.json) <(figures one/metrics_final.json)
        expect 1 'tensors differ' fedavg_inspect diff output/model_{0,1}_final.safetensors
        [ "$(awk '/weight/ && $2 > 0 { print $1 }' said.txt | xargs)" = '1.weight 8.weight' ]
        fedavg_eval output/model_1_final.safetensors data.tar --json >eval.json
        [ "$(field loss <eval.json)" = "$(field loss <output/metrics_1_final.json)" ]
        fedavg_inspect audit output
    done
    fedavg_inspect show output/model_0_[0-9]*.safetensors | grep '8.weight\|running' && false
    expect 2 'model_ID_final' fedavg_eval output/model_final.safetensors data.tar
    expect 2 "no tensor's whole name" fedavg_worker --id 0 --set shared_dir=typo --set 'local_tensors=[8]'
    [ ! -e typo ]
}

test_local_tensors_stay_out_of_the_exchange_at_each_step() {
    tiny_run 'local_tensors=["0.*"]' exchange=gradients compression=powersgd
    fedavg_launch
    expect 1 '2 of 11 tensors differ' fedavg_inspect diff output/model_{0,1}_final.safetensors
}

test_traffic_counts_only_what_travels() {
    tiny_run keep_rounds=all num_epochs=2
    fedavg_launch --processes 2
    size() { cat "$@" | wc -c; }
    [ "$(sum_of bytes_sent output/workers/2.jsonl)" = "$(size output/model_2_?.safetensors)" ]
    [ "$(sum_of bytes_sent output/workers/*)" = "$(size output/model_{init,combined_?,?_?}.safetensors)" ]
    [ "$(sum_of bytes_received output/workers/1.jsonl)" = "$(size output/model_{init,combined_0}.safetensors)" ]
    [ "$(sum_of bytes_received output/workers/0.jsonl)" = "$(size output/model_[12]_?.safetensors)" ]
    fedavg_launch --set exchange=none --set shared_dir=alone
    [ "$(sum_of 'bytes_\(sent\|received\)' alone/workers/*)" = 0 ]
    holds "$(sum_of bytes_written alone/workers/*) > 0"
    fedavg_launch --set exchange=gradients --set shared_dir=steps
    holds "$(sum_of bytes_received steps/workers/2.jsonl) > 1.5 * $(sum_of bytes_sent steps/workers/2.jsonl)"
}

test_traffic_does_not_depend_on_the_processes() {
    tiny_run num_partitions=6 client_fraction=0.17 num_epochs=6
    fedavg_launch
    fedavg_launch --set shared_dir=one --processes 1
    [ -s output/workers/0.leading.ndjson ]
    holds "($(sum_of bytes_sent output/workers/*) / $(sum_of bytes_sent one/workers/*) - 1) ^ 2 < 1e-6"
    diff <(fedavg_report output) <(fedavg_report one)
}

test_sites_stop_early_at_the_end_of_an_epoch() {
    tiny_run 'local_tensors=[1.*]' local_steps=3 target_accuracy=0.3 num_epochs=9
    expect 0 'stopping early' fedavg_launch
    holds "$(field epoch <output/metrics_final.json) >= 2"
    fedavg_launch --set shared_dir=branch --set branch_from=output/model_final.safetensors --set target_accuracy=none
    expect 2 'scored by other sites' fedavg_worker --id 0 --set client_fraction=0.5
}

test_every_id_of_a_process_records_its_drift() {
    tiny_run
    fedavg_launch
    fedavg_launch --set shared_dir=one --processes 1
    [ "$(cat one/workers/* | grep -c '"drift": *[0-9]')" = 9 ]
    diff <(grep -ho '"drift":[^,}]*' output/workers/*) <(grep -ho '"drift":[^,}]*' one/workers/*)
}

test_settings_that_cannot_be_honoured_are_refused() {
    tiny_run
    expect 2 'class_weights has 2 numbers, but there are 4 classes' fedavg_worker --id 0 --set 'class_weights=[1, 2]'
    expect 2 'must be none, balanced, or a list' fedavg_worker --id 0 --set class_weights=1,2
    expect 2 'above 0' fedavg_worker --id 0 --set 'class_weights=[1, 0, 1, 1]'
    expect 2 'cross_site needs every site to be drawn' fedavg_worker --id 0 --set cross_site=true --set client_fraction=0.5
    expect 2 'is for simulations' fedavg_worker --id 0 --set best_by=own_mix_accuracy --set partition=own
    [ ! -e output ]
}

run_tests
