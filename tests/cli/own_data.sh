#!/usr/bin/env bash
# What stays at a site with its own data, and what becomes of a run that loses it.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

HEAD='local_tensors=["8.*"]'

test_by_default_only_updates_figures_and_records_leave() {
    tiny_run partition=own "$HEAD" logging_path=all.txt
    make_sites
    train_sites
    [ "$(fedavg_privacy exposure output --json | grep -o '"kind": "[a-z_]*' | cut -d'"' -f4 | xargs)" = \
        'update combined_models records scores classes samples timing' ]
    [ -z "$(grep -rlE "class_counts|[0-9]\.tar|\"$(uname -n)[:\"]|local\.8|exp_avg" output || true)" ]
    fedavg_convert xdg/fedavg/runs/*/model_1_final.safetensors copy.pth
    fedavg_average xdg/fedavg/runs/*/model_[01]_final.safetensors -o mean.safetensors
    [ -z "$(find xdg all.txt copy.pth mean.safetensors -perm /077)" ]
    grep "this site's model is $(echo "$PWD"/xdg/fedavg/runs/*/model_1_final.safetensors)" 1.log
    fedavg_report output --figures figures
    [ -e figures/training_loss.svg ]
    [ -e figures/sent.svg ]
    expect 2 'set private_dir: none' fedavg_worker --id 0 --set logging_path=output/log.txt
}

test_the_default_is_in_the_home_folder_and_common_data_need_none() {
    tiny_run num_partitions=1 num_epochs=1
    fedavg_launch
    [ ! -e xdg ]
    HOME=$PWD/home XDG_STATE_HOME='' fedavg_launch --set partition=own --set shared_dir=own \
        --set 'classes=[stripes0, stripes1, stripes2, stripes3]'
    ls home/.local/state/fedavg/runs/*/state/worker_0_0.safetensors
}

test_lost_local_tensors_are_an_error_and_spoil_no_model() {
    local settings words
    for settings in seed=0 min_workers=2 client_fraction=0.67 local_steps=3 async_buffer=3; do
        rm -rf output kept
        tiny_run "$HEAD" "$settings"
        fedavg_launch
        cp -r output kept
        rm output/state/worker_1_*
        for words in num_epochs=3 num_epochs=4; do
            expect 1 "worker 1's local_tensors of" fedavg_worker --id 0-2 --set $words
            cmp {output,kept}/model_1_final.safetensors
        done
    done
    expect 2 "no longer has the sites' local_tensors" fedavg_worker --id 0-2 --set num_epochs=4 \
        --set shared_dir=branch --set branch_from=output/model_final.safetensors
}

test_a_site_that_has_lost_its_private_dir_is_told_where_it_was() {
    tiny_run partition=own "$HEAD"
    make_sites
    train_sites
    mv xdg elsewhere
    expect 1 "$PWD/xdg/fedavg/runs/" fedavg_worker --id 1 --set data_path=1.tar
    grep -q 'its own log says why' output/heartbeats/1.json
    expect 0 "this site's model is" fedavg_worker --id 1 --set data_path=1.tar --set private_dir=elsewhere/fedavg
}

# A run that ends at the best epoch has the same models, at a constant rate.
test_each_site_has_its_whole_best_model() {
    local settings id epochs
    for settings in seed=0 client_fraction=0.67 local_steps=3; do
        rm -rf output short
        tiny_run "$HEAD" num_epochs=7 best_by=f1 best_is=lowest learning_rate=0.002 "$settings"
        fedavg_launch
        epochs=$(field epoch <"output/metrics_$(fedavg_inspect show output/model_best.safetensors --json | field round | tr -d '"').json")
        holds "$epochs < 5"
        fedavg_launch --set shared_dir=short --set "num_epochs=$epochs"
        for id in 0 1 2; do fedavg_inspect diff output/model_${id}_best.safetensors short/model_${id}_final.safetensors; done
    done
}

test_a_new_site_joins_a_branch_with_local_steps() {
    local id
    tiny_run partition=own local_steps=3 num_partitions=2 num_epochs=1
    make_sites
    for id in 0 1; do start $id --set data_path=$id.tar --set private_dir=site$id; done
    finish 0 1
    set -- --set num_partitions=3 --set num_epochs=2 --set shared_dir=branch --set branch_from=output/model_final.safetensors
    start 2 --set data_path=1.tar --set private_dir=site2 "$@"
    eventually test -e branch/run.json
    for id in 0 1; do start $id --set data_path=$id.tar --set private_dir=site$id "$@"; done
    finish 0 1 2
}

test_local_steps_with_client_fraction_keep_every_state() {
    tiny_run local_steps=2 client_fraction=0.34 num_epochs=3
    fedavg_launch --set shared_dir=whole --processes 3
    fedavg_launch --set num_epochs=2 --processes 3
    fedavg_launch --set shared_dir=branch --set branch_from=output/model_final.safetensors --processes 3
    fedavg_launch --processes 3
    same_result whole branch
    same_result whole output
}

test_a_branch_of_sites_with_nothing_changed_keeps_their_best() {
    tiny_run partition=own "$HEAD" num_epochs=4 keep_rounds=all best_by=f1 best_is=lowest learning_rate=0.002
    make_sites
    train_sites
    train_sites --set shared_dir=branch --set branch_from=output/model_combined_2.safetensors
    same_result output branch
    fedavg_inspect diff {output,branch}/model_best.safetensors
    fedavg_inspect diff xdg/fedavg/runs/*/model_2_best.safetensors
}

run_tests
