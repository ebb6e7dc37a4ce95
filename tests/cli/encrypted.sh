#!/usr/bin/env bash
# encrypt, changes of membership, --join, and exposure before a run.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

make_members() {
    make_sites
    for id in 0 1 2; do echo "$id $(fedavg_privacy keygen site$id) Saint $id"; done >roster
}

train_members() {
    for id in 0 1 2; do start $id --set data_path=$id.tar --set private_dir=site$id "$@"; done
    finish 0 1 2
}

kinds() {
    fedavg_privacy exposure --json "$@" | grep -E '"(kind|workers|encrypted|signed)"'
}

test_encryption_changes_no_bit_and_the_tools_take_a_key() {
    make_members
    tiny_run partition=own roster=roster shared_dir=output strategy=fedadam
    train_members --set shared_dir=plain
    train_members --set encrypt=true --set num_epochs=2
    damage output/model_combined_1.safetensors
    echo '{}' >output/metrics_2.json
    rm output/model_final.safetensors
    train_members --set encrypt=true
    grep -q 'set aside as rejected/model_combined_1' ./*.log
    local key=(--private-dir site1) model=output/model_final.safetensors
    for command in 'fedavg_status output' 'fedavg_report output' 'fedavg_inspect audit output' "fedavg_eval $model 0.tar" \
        "fedavg_average -o mean.safetensors $model $model" "fedavg_convert $model copy.pth"; do
        # shellcheck disable=SC2086
        expect 1 'is encrypted; name a member' $command
        $command "${key[@]}" >tool.log
    done
    fedavg_inspect diff copy.pth plain/model_final.safetensors >diff.log
    cp $model moved.safetensors
    expect 1 "only beside its run's key.json" fedavg_inspect show moved.safetensors "${key[@]}"
    expect 2 'is encrypted; set encrypt: true' fedavg_worker --id 0 --set data_path=0.tar --set private_dir=site0
    expect 2 'is not encrypted' fedavg_worker --id 0 --set data_path=0.tar --set private_dir=site0 --set encrypt=true --set shared_dir=plain
    sed -i /roster/d config.yml
    expect 2 'encrypt needs a roster' fedavg_worker --id 0 --set data_path=0.tar --set encrypt=true
}

test_a_key_from_outside_is_refused() {
    make_members
    tiny_run partition=own roster=roster shared_dir=output encrypt=true private_dir=site0 data_path=0.tar
    { cat roster && echo "3 $(fedavg_privacy keygen spy)"; } >wider
    start 3 --set roster=wider --set num_partitions=4 --set private_dir=spy
    eventually test -e output/run.json
    crash 3
    find output -mindepth 1 ! -name key.json -delete
    expect 1 'another roster, of 4 ids' fedavg_worker --id 0
    sed -Ei 's/3 [0-9a-f]{64}\\n//' output/key.json
    expect 1 'has been altered' fedavg_worker --id 0
    [ "$(ls output)" = key.json ]
}

test_exposure_says_beforehand_what_a_run_shows() {
    make_members
    local settings number=0
    while read -r settings; do
        # shellcheck disable=SC2086
        tiny_run partition=own shared_dir=run$((++number)) num_epochs=2 'layers=[flatten, linear]' $settings
        if [[ $settings = *roster* ]]; then train_members; else train_sites --events; fi
        local own=(--set private_dir=site0)
        [[ $settings = *roster* ]] || own=()
        diff <(kinds -c config.yml "${own[@]}") <(kinds run$number --private-dir site0) || { echo "with $settings" && return 1; }
    done <<'END'
seed=1
private_dir=none
roster=roster encrypt=true site_name=ours
roster=roster encrypt=true secure_aggregation=true
roster=roster privacy=example privacy_noise=1 encrypt=true
roster=roster exchange=none
local_tensors=[1.bias] cross_site=true
exchange=gradients
END
    diff <(kinds run4) <(kinds run4 --private-dir site0 | head -n 4)
    cp run1/model_1_1.safetensors run4
    fedavg_privacy exposure run4 | grep -q '1: its own trained model'
}

test_a_late_site_is_told_so_and_a_leaver_is_dropped() {
    make_members
    tiny_run partition=own roster=roster 'local_tensors=[1.*]' num_epochs=2
    { cat roster && echo "3 $(fedavg_privacy keygen site3)"; } >wider
    sed '1d; s/^. //' roster >later
    for encrypt in false true; do
        train_members --set encrypt=$encrypt --set shared_dir=$encrypt
        local late=(fedavg_worker --id 3 --set "encrypt=$encrypt" --set "shared_dir=$encrypt" --set data_path=2.tar --set private_dir=site3)
        expect 1 'this site is not in the roster' "${late[@]}" --set roster=wider --set num_partitions=4
        if grep tamper said.txt; then return 1; fi

        # Each goes on with its own local tensors, under a new id.
        for id in 0 1; do
            start $id --set encrypt=$encrypt --set shared_dir=branch_$encrypt --set branch_from=$encrypt/model_final.safetensors \
                --set num_epochs=3 --set learning_rate=0 --set num_partitions=2 --set roster=later \
                --set data_path=$((id + 1)).tar --set private_dir=site$((id + 1))
        done
        finish 0 1
        local before after
        before=$(fedavg_report --json $encrypt --private-dir site2 | field run | tr -d '"')
        after=$(fedavg_report --json branch_$encrypt --private-dir site2 | field run | tr -d '"')
        fedavg_inspect diff "site2/runs/$before/model_2_final.safetensors" "site2/runs/$after/model_1_final.safetensors" >diff.log || true
        grep -Eq '^1.weight +0 ' diff.log
    done
    expect 1 'not in the roster' fedavg_inspect audit branch_true --private-dir site0
}

test_a_worker_joins_with_its_own_keys_alone() {
    make_members
    local settings number=0
    while read -r settings; do
        # shellcheck disable=SC2086
        tiny_run partition=own shared_dir=run$((++number)) num_epochs=2 roster=roster $settings
        mv config.yml first.yml
        start 0 -c first.yml --set data_path=0.tar --set private_dir=site0
        eventually grep -q 'waiting for workers 1 and 2 (Saint 1, Saint 2)' 0.log
        expect 2 'seed is 0 there and 5 here' fedavg_worker --id 1 --join run$number --set seed=5 \
            --set data_path=1.tar --set private_dir=site1 --set roster=roster
        for id in 1 2; do start $id --join run$number --set data_path=$id.tar --set private_dir=site$id --set roster=roster; done
        finish 0 1 2
        rm 0.log
    done <<'END'
strategy=fedadam proximal_mu=0.01 encrypt=true
secure_aggregation=true augment=[flip] best_by=loss normalize_mean=0.1
END
    expect 2 'is encrypted; set roster and private_dir' fedavg_worker --id 1 --join run1 --set data_path=1.tar
    expect 1 'holds no run' fedavg_worker --id 1 --join site1 --set data_path=1.tar
}

run_tests
