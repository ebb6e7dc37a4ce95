#!/usr/bin/env bash
# Signed and masked runs that go on for long, or lose a site.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

# As tiny_run, with a step for each round, and one key for all of up to four ids.
signed_run() {
    local id key
    tiny_run layers='[flatten, linear]' batch_size=200 roster=roster private_dir=private "$@"
    key=$(fedavg_privacy keygen private)
    for id in $(seq "$(sed -n 's/^num_partitions: //p' config.yml)"); do echo "$((id - 1)) $key"; done >roster
}

has_a_signature_for_each_file_and_no_more() {
    diff <(find "$1" -name '*.json' -o -name '*.safetensors' | grep -Ev '/(heartbeats|tmp|rejected)/' | sed 's,.*/,,' | sort) \
        <(find "$1/signatures" -type f -printf '%f\n' | sed -E 's/\.[0-9]+\.[0-9a-f]{16}$//' | sort)
}

test_signatures_go_with_their_files() {
    signed_run secure_aggregation=true num_epochs=100000
    fedavg_worker --id 0-2 2>all.log &
    eventually test -e output/metrics_12.json
    kill $! && { wait $! || true; }
    # The best model and each site's count of its updates have been replaced many times.
    [ "$(find output/signatures -name 'sent_*' -o -name 'model_best*' | wc -l)" = 4 ]
    has_a_signature_for_each_file_and_no_more output
}

test_signatures_that_kills_have_left_go_too() {
    local id
    signed_run secure_aggregation=true num_epochs=2 worker_timeout=0.5
    fedavg_launch
    cp -r output/signatures early
    fedavg_launch --set num_epochs=5
    cp early/* output/signatures # As though each removal had been cut short.
    for id in 0 1 2; do start $id --set num_epochs=30; done
    for id in 0 1 2; do
        pause_when test -e "output/metrics_$((6 + 3 * id)).json"
        crash $id
        resume
        start $id --set num_epochs=30
    done
    finish 0 1 2
    has_a_signature_for_each_file_and_no_more output
    expect 0 'agree with the roster' fedavg_inspect audit output --roster roster
}

# Whoever lists what is kept in each round reads nine times as much in three times the rounds.
test_what_a_signed_run_keeps_is_not_listed_each_round() {
    local setting short long
    export ASAN_OPTIONS=verify_asan_link_order=0
    signed_run worker_timeout=999
    for setting in 'secure_aggregation=false' 'secure_aggregation=true'; do
        set -- fedavg_worker --id 0-2 --set "$setting" --set keep_rounds=all --set optimizer=sgd
        short=$(entries_read "$@" --set "shared_dir=short.$setting" --set num_epochs=10)
        long=$(entries_read "$@" --set "shared_dir=long.$setting" --set num_epochs=30)
        echo "measured: $setting: $short and $long entries"
        holds "$long < 3.3 * $short"
    done
}

test_the_ledger_forgets_old_survivors_and_never_unmasks_their_rounds_again() {
    signed_run secure_aggregation=true num_epochs=40 keep_rounds=all worker_timeout=0.2
    fedavg_worker --id 0-2
    [ "$(grep -c '"111"' private/ledger/1.json)" = 32 ]
    cp -r output whole
    rm output/{model_combined_{[89],??},model_final}.safetensors output/masks/*
    cp -r output shorter && rm shorter/model_combined_7.safetensors
    expect 1 'gone back by more than 32 rounds' fedavg_worker --id 0-2 --set shared_dir=shorter
    [ -z "$(ls shorter/masks)" ]
    fedavg_worker --id 0-2
    same_result whole output
}

# Site 3 is away for two rounds. Site 2 dies in the second, before it says what the argument names.
block_second_round() {
    local id
    signed_run secure_aggregation=true num_partitions=4 min_workers=3 num_epochs=2 worker_timeout=0.3
    fedavg_worker --id 0-2
    cp -r output whole
    rm output/{model_{combined_1,final,best}.safetensors,metrics_{1,final}.json} output/masks/reveal_1_*_2.json
    [ "$1" = reveal ] || rm output/masks/{confirmation_1_*_2,reveal_1_*}.json
    for id in 0 1 3; do start $id; done
    for id in 0 1 3; do
        eventually grep -q 'blocked for good without worker 2: .* Restart that site .* branch_from' $id.log
    done
    expect 0 'blocked for good without worker 2: no other site' fedavg_status output
    grep -q 'epoch 2/2, waiting for 2$' said.txt
    grep -q 'Restart that site .* another shared_dir, with branch_from' said.txt
}

test_a_blocked_round_goes_on_when_its_site_is_restarted() {
    block_second_round reveal
    start 2
    finish 0 1 2 3
    same_result whole output
    expect 1 0 grep -c 'blocked for good' <(fedavg_status output)
}

test_a_blocked_round_is_left_by_a_branch() {
    local id
    block_second_round confirmation
    signal_all TERM
    wait
    for id in 0 1 3; do start $id --set shared_dir=branch --set branch_from=output/model_combined_0.safetensors; done
    finish 0 1 3
    expect 0 'round 1: agrees' fedavg_inspect audit branch --roster roster
    grep -q 'epoch 2/2 closed without worker 2$' 0.log
}

run_tests
