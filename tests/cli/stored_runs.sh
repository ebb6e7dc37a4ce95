#!/usr/bin/env bash
# Runs, keys and ledgers that released formats have stored.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

restore() {
    cp -r "$ROOT/tests/fixtures/$1/." "$ROOT"/tests/fixtures/format_1/data.tar .
}

settings_of() {
    sed -n '/"settings"/,/^  }/{s/,$//;p}' "$1/run.json" | sort
}

run_sites() {
    start 0 "$@"
    start 1 "$@"
    finish 0 1
}

test_run_json_holds_every_value_and_so_does_a_migrated_one() {
    local key
    restore format_2
    fedavg_launch --set num_epochs=3
    fedavg_launch --set num_epochs=3 --set shared_dir=fresh
    diff <(settings_of output) <(settings_of fresh | grep -v 'classes"\|outlier_factor\|privacy_public\|"name"\|"tags"')
    for key in precision fit privacy_delta secure_aggregation; do grep "\"$key\"" fresh/run.json; done
    restore format_2
    expect 2 'precision is "float32" there' fedavg_launch --set precision=mixed
    expect 2 'channels is 3 there' fedavg_launch --set channels=1
    sed -i 's/"format_version": 2/"format_version": 5/' output/run.json
    expect 1 'upgrade fedavg' fedavg_inspect audit output
}

test_sites_go_on_from_the_state_that_they_had_shared() {
    restore sites
    expect 0 'round 1: agrees' fedavg_inspect audit output
    cp -r output parent
    run_sites --set num_epochs=3
    grep 'resuming at epoch 3/3' 0.log
    [ ! -e output/state/worker_0_2.safetensors ]
    [ ! -e output/model_0_final.safetensors ]
    fedavg_inspect audit output
    run_sites --set num_epochs=3 --set shared_dir=branch --set branch_from=parent/model_final.safetensors
    grep -q lost ./?.log && false
    fedavg_inspect diff xdg/fedavg/runs/*/model_1_final.safetensors
}

test_sites_of_format_1_go_on_with_pooled_scores() {
    restore format_1_sites
    expect 0 "leader's" fedavg_report output
    run_sites --set num_epochs=2
    grep 'pooled from the 2 sites' 0.log
    [ "$(fedavg_inspect show output/model_best.safetensors --json | field round)" = '"1"' ]
    fedavg_inspect audit output
}

test_strategies_of_format_3_go_on_without_the_keys_that_they_did_not_read() {
    restore format_3
    expect 2 'proximal_mu is 0' fedavg_launch --set shared_dir=fedadam --set strategy=fedadam --set proximal_mu=5
    for strategy in fedadam scaffold; do
        expect 0 'round 1: agrees' fedavg_inspect audit $strategy
        set -- --id 0-2 --set strategy=$strategy --set num_epochs=3
        expect 0 'resuming at epoch 3/3' fedavg_worker "$@" --set shared_dir=$strategy
        fedavg_worker "$@" --set shared_dir=fresh_$strategy
        fedavg_inspect diff --tolerance 1e-5 {,fresh_}$strategy/model_final.safetensors
    done
}

test_a_masked_run_of_format_3_goes_on_with_masked_scores() {
    restore format_3
    expect 0 'round 0: agrees' fedavg_inspect audit masked --roster roster.txt
    expect 0 'resuming at epoch 2/2' fedavg_worker --id 0-2 --set shared_dir=masked --set secure_aggregation=true \
        --set roster=roster.txt --set private_dir=private --set 'local_tensors=[3.bias]'
    expect 0 'round 1: agrees' fedavg_inspect audit masked --roster roster.txt
    [ "$(grep -c '"loss"' masked/metrics_final.json)" = 1 ]
}

test_a_private_run_goes_on_with_its_budget() {
    restore private
    expect 0 'round 0: agrees' fedavg_inspect audit output --roster roster.txt
    expect 0 'resuming at epoch 2/2' fedavg_worker --id 0-2 --set num_epochs=2
    [ "$(field steps <private/ledger/1.json)" = 4 ]
    expect 0 "epsilon $(field epsilon <output/metrics_final.json | cut -c1-5)" \
        fedavg_privacy budget --sample-rate 0.615384615384615 --noise 1 --steps 4
    fedavg_inspect audit output --roster roster.txt
}

# Three clients shared a noise of 2, so that one round cost what three do with all of it.
test_clients_go_on_with_what_they_have_truly_spent() {
    restore clients
    expect 0 'round 0: agrees' fedavg_inspect audit output
    expect 0 'not against its members' fedavg_report output
    set -- --id 0-2 --set num_epochs=2
    expect 2 'too low a count' fedavg_worker "$@" --set shared_dir=branch --set branch_from=output/model_final.safetensors
    fedavg_worker --id 0-2
    fedavg_worker "$@" --set shared_dir=branch --set branch_from=output/model_final.safetensors
    fedavg_worker "$@"
    for run in output branch; do
        expect 0 "epsilon $(field epsilon <$run/metrics_final.json | cut -c1-5)" \
            fedavg_privacy budget --sample-rate 1 --noise 2 --steps 4
    done
}

test_an_unused_key_begins_its_ledger_and_a_copied_one_is_refused() {
    restore clients
    mkdir -p unused/tmp copied
    cp private/secret_key unused
    cp private/secret_key copied
    fedavg_worker --id 0-2 --set shared_dir=first --set private_dir=unused
    expect 1 'has lost its ledger' fedavg_worker --id 0-2 --set shared_dir=second --set private_dir=copied
    rm -r private/ledger
    expect 1 'has lost its ledger' fedavg_worker --id 0-2 --set shared_dir=third
}

run_tests
