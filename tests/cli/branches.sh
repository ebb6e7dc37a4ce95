#!/usr/bin/env bash
# branch_from.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

branch() {
    fedavg_launch --set "shared_dir=$1" --set "branch_from=output/model_combined_$2.safetensors" "${@:3}"
}

test_with_nothing_changed_a_branch_gives_the_parents_bits() {
    while read -r round settings; do
        rm -rf output branch
        read -ra words <<<"$settings"
        tiny_run num_epochs=4 keep_rounds=all "${words[@]}"
        fedavg_launch
        branch branch "$round" 2>said.txt
        grep 'lost\|no longer' said.txt && false
        for model in output/model_*{final,best}.safetensors; do fedavg_inspect diff "$model" "branch/${model#output/}"; done
        fedavg_inspect audit branch
    done <<'END'
0 lr_schedule=cosine
1 strategy=fedadam client_fraction=0.67 keep_rounds=3
1 strategy=scaffold optimizer=sgd momentum=0.5 client_fraction=0.34
2 local_steps=3 strategy=fednova
0 local_epochs=2 auto_freeze=true
1 exchange=gradients compression=powersgd
1 local_tensors=[1.*] partition=dirichlet
0 patience=2 best_by=loss best_is=lowest learning_rate=0.05 num_epochs=9
END
}

test_a_branch_honours_what_has_changed() {
    tiny_run num_epochs=4 keep_rounds=all
    fedavg_launch
    expect 2 'branch_from can go on' fedavg_launch --set learning_rate=0
    branch still 1 --set learning_rate=0
    fedavg_inspect diff still/model_final.safetensors output/model_combined_1.safetensors >diff.log || true
    grep '^8.weight  *0 ' diff.log
    while read -ra words; do
        rm -rf branch
        branch branch 1 "${words[@]/#/--set=}"
        [ "$(field epoch <branch/metrics_final.json)" = 4 ]
        holds "$(field accuracy <branch/metrics_final.json) > 0.4"
        same_result output branch && false
        fedavg_inspect audit branch
    done <<'END'
strategy=scaffold optimizer=sgd
strategy=fedavgm server_momentum=0.3
num_partitions=5
num_partitions=2 local_epochs=2
local_steps=3 optimizer_state=reset
exchange=gradients compression=powersgd
END
    branch alone 2 --set exchange=none
    expect 1 'tensors differ' fedavg_inspect diff alone/model_{0,1}_final.safetensors
}

test_more_patience_goes_on_as_if_it_had_been_there() {
    tiny_run num_epochs=12 patience=1 keep_rounds=all
    expect 0 'stopping early' fedavg_launch
    fedavg_launch --set patience=3 --set shared_dir=patient
    fedavg_launch --set patience=3 --set shared_dir=branch --set branch_from=output/model_final.safetensors
    same_result patient branch
    fedavg_inspect diff {patient,branch}/model_best.safetensors
    same_result output branch && false
    fedavg_inspect audit branch
}

test_sites_come_and_go_and_the_classes_stay() {
    tiny_run partition=own num_epochs=2
    make_sites
    train_sites --set shared_dir=output
    local from=(--set branch_from=output/model_final.safetensors --set num_epochs=3 --set num_partitions=1)
    fedavg_worker --id 0 --set data_path=0.tar --set shared_dir=fewer "${from[@]}"
    fedavg_eval fewer/model_final.safetensors 2.tar
    fedavg_worker --id 0 --set data_path=1.tar --set shared_dir=moved "${from[@]}"
    fedavg_data generate 3.tar --pictures 100 --classes 5 --size 8
    expect 2 'to add a class, list all in the key classes and use init_from' fedavg_worker --id 0 --set data_path=3.tar --set shared_dir=more "${from[@]}"
}

test_a_branch_goes_on_without_its_parent() {
    tiny_run num_epochs=5 keep_rounds=all
    fedavg_launch
    branch branch 1 --set num_epochs=3
    mv output parent
    branch branch 1 --set num_epochs=4
    fedavg_launch --set shared_dir=branch
    same_result parent branch
}

test_what_cannot_be_branched_is_refused_and_what_is_lost_is_said() {
    tiny_run num_epochs=4
    fedavg_launch --set keep_rounds=all
    local worker=(fedavg_worker --id 0 --set shared_dir=branch)
    expect 2 'num_epochs counts those too' "${worker[@]}" --set branch_from=output/model_final.safetensors
    expect 2 'no combined model' "${worker[@]}" --set branch_from=output/model_0_1.safetensors
    expect 2 'unless keep_rounds' "${worker[@]}" --set branch_from=output/model_combined_9.safetensors
    cp output/model_combined_1.safetensors copy.safetensors
    expect 2 "not in its run's directory" "${worker[@]}" --set branch_from=copy.safetensors
    worker+=(--set branch_from=output/model_combined_0.safetensors)
    expect 2 'no multiple of local_epochs' "${worker[@]}" --set local_epochs=2
    expect 2 'examples that it was trained on' "${worker[@]}" --set seed=1
    expect 2 'the same layers' "${worker[@]}" --set 'layers=[linear]'
    expect 2 'local_tensors decides that' "${worker[@]}" --set 'local_tensors=[1.*]'
    expect 2 'a shared_dir of its own' "${worker[@]}" --set shared_dir=output
    [ ! -e branch/run.json ]
    rm output/state/worker_1_0.safetensors
    branch branch 0 2>&1 | grep 'the result will differ'
    expect 2 'did not branch from' "${worker[@]}" --set branch_from=output/model_combined_1.safetensors
    fedavg_launch --set shared_dir=steps --set local_steps=3 --set keep_rounds=all
    expect 2 'end an epoch' fedavg_worker --id 0 --set shared_dir=other --set branch_from=steps/model_combined_0.safetensors
}

run_tests
