#!/usr/bin/env bash
# private_dir, budgets, signatures and masks, with real processes.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

# As tiny_run, without batch norm, and quick to notice a death.
private_run() {
    tiny_run layers='[conv: {channels: 8, padding: 1}, group_norm, relu, max_pool, flatten,
        dropout: {p: 0.1}, linear]' worker_timeout=1 give_up_after=60 "$@"
}

make_roster() {
    local id
    for id in $(seq 0 $(($1 - 1))); do echo "$id $(fedavg_privacy keygen "site$id")"; done >roster
}

# start_member ID [ARGUMENT]...
start_member() {
    start "$1" --set "private_dir=site$1" "${@:2}"
}

# run_members COUNT [ARGUMENT]...
run_members() {
    local id
    for id in $(seq 0 $(($1 - 1))); do start_member "$id" "${@:2}"; done
    for id in $(seq 0 $(($1 - 1))); do finish "$id"; done
}

same_secrets() {
    export FIXED_ENTROPY=1 LD_PRELOAD=$BUILD/tests/libfixed_entropy.so
}

exists() {
    compgen -G "$1" >/dev/null
}

exposed() {
    fedavg_privacy exposure "$1" --json | grep -o '"kind": "[a-z_]*' | cut -d'"' -f4 | xargs
}

test_private_dir_changes_no_bit_and_keeps_the_rest_at_home() {
    local id
    tiny_run partition=own local_tensors='["1.*"]'
    make_sites
    train_sites --set shared_dir=open --set private_dir=none
    for id in 0 1 2; do start_member $id --set data_path=$id.tar --set shared_dir=closed; done
    finish 0 1 2
    same_result open closed
    fedavg_inspect diff open/model_1_final.safetensors site1/runs/*/model_1_final.safetensors
    [ "$(exposed open)" = 'update state own_model combined_models records class_counts log checksum host scores classes samples timing' ]
    [ "$(exposed closed)" = 'update combined_models scores classes samples timing' ]
    [ -z "$(grep -rlE "class_counts|[0-9]\.tar|host\": \"$(uname -n)|$(field checksum <open/state/site_1.json)" closed || true)" ]
    [ -z "$(find site0 -perm /077)" ]
    expect 0 'keep their records there' fedavg_report closed
    fedavg_report closed --private-dir site1 --figures figures
    grep -q 'only of the workers whose records were read' figures/training_loss.svg
    [ ! -e figures/sent.svg ]
    expect 2 'checksum' fedavg_worker --id 1 --set private_dir=site1 --set shared_dir=closed --set data_path=2.tar
}

test_one_sites_traffic_never_passes_for_that_of_all_who_were_drawn() {
    tiny_run client_fraction=0.67
    run_members 3
    expect 0 'keep their records there' fedavg_report output --private-dir site0
    tiny_run num_partitions=8 client_fraction=0.25 private_dir=all shared_dir=few num_epochs=2
    fedavg_worker --id 0-7
    fedavg_report few --private-dir all --figures figures
    [ -e figures/sent.svg ]
}

test_a_branch_brings_each_sites_private_state() {
    tiny_run num_epochs=4 keep_rounds=all roster=roster
    make_roster 3
    run_members 3 --set shared_dir=trunk
    run_members 3 --set shared_dir=branch --set branch_from=trunk/model_combined_1.safetensors
    same_result trunk branch
    cp trunk/model_combined_2.safetensors trunk/model_combined_1.safetensors
    expect 2 'no signature' fedavg_worker --id 0 --set private_dir=site0 --set shared_dir=other \
        --set branch_from=trunk/model_combined_1.safetensors
}

test_what_cannot_be_protected_is_refused_by_name() {
    local words settings setting arguments
    private_run
    make_roster 3
    while IFS='|' read -r words settings; do
        arguments=()
        for setting in $settings; do arguments+=(--set "$setting"); done
        expect 2 "$words" fedavg_worker --id 0 "${arguments[@]}"
    done <<'END'
privacy_epsilon or privacy_noise|privacy=example private_dir=site0
protect nothing without privacy|privacy_epsilon=3
privacy needs private_dir|privacy=client privacy_noise=1
roster needs private_dir|roster=roster
needs a roster|secure_aggregation=true private_dir=site0
another key for id 0|roster=roster private_dir=site1
keys for 3 ids|roster=roster private_dir=site0 num_partitions=4
lies in shared_dir|private_dir=output/mine
logging_path lies in|private_dir=site0 logging_path=output/log.txt
at least 3|secure_aggregation=true min_workers=2
more than half|secure_aggregation=true num_partitions=6 min_workers=3
at most 100|secure_aggregation=true num_partitions=101
strategy: median|secure_aggregation=true strategy=median
strategy: scaffold|privacy=client privacy_noise=1 strategy=scaffold optimizer=sgd
strategy: fednova|privacy=client privacy_noise=1 strategy=fednova
cross_site|secure_aggregation=true cross_site=true
exchange: none|privacy=client privacy_noise=1 exchange=none
exchange: gradients|privacy=example privacy_noise=1 exchange=gradients
topology: ring|secure_aggregation=true topology=ring
class_weights: balanced|privacy=client privacy_noise=1 class_weights=balanced
alternating_flip|privacy=example privacy_noise=1 augment=alternating_flip
auto_freeze|privacy=client privacy_noise=1 auto_freeze=true
precision: mixed|privacy=example privacy_noise=1 precision=mixed
local_tensors|privacy=example privacy_noise=1 local_tensors=0.bias
privacy_public: [scores]|privacy=example privacy_noise=1 private_dir=site0 patience=2
privacy_public: [scores]|privacy=example privacy_noise=1 private_dir=site0 cross_site=true
leave scores out|privacy=client privacy_noise=1 private_dir=site0 local_tensors=0.bias privacy_public=scores
group_norm|privacy=example privacy_noise=1 private_dir=site0 layers=[batch_norm,flatten,linear]
END
    [ ! -e output/run.json ]
}

epsilon_of() {
    field epsilon <"$1/metrics_final.json"
}

test_the_budget_holds_across_extension_other_runs_and_branches() {
    local privacy planned
    for privacy in example client; do
        private_run privacy=$privacy privacy_epsilon=4 private_dir=$privacy.private shared_dir=$privacy keep_rounds=all
        planned=$(fedavg_privacy budget -c config.yml --json | field epsilon)
        expect 0 'privacy: epsilon 4 at delta 1e-05' fedavg_launch
        holds "$(epsilon_of $privacy) <= 4 && ($(epsilon_of $privacy) - $planned) ^ 2 < 1e-18 && $planned > 3.999"
        expect 0 '"epsilon": "3.999' fedavg_inspect show $privacy/model_final.safetensors --json
        expect 0 "4.00 ($privacy, 1e-05)" fedavg_report $privacy
        fedavg_inspect audit $privacy
        [ "$(grep -c '"epsilon"' $privacy.private/runs/*/workers/2.jsonl)" = 3 ]

        expect 0 'privacy_epsilon allows no more' fedavg_worker --id 0-2 --set num_epochs=5
        [ ! -e $privacy/model_combined_3.safetensors ]
        expect 1 'stops at its budget' fedavg_worker --id 0-2 --set shared_dir=again
        [ ! -e again/model_0_0.safetensors ]
        set -- --id 0-2 --set branch_from=$privacy/model_combined_1.safetensors
        expect 1 'stops at its budget' fedavg_worker "$@" --set shared_dir=branch
        expect 1 'knows nothing of the run' fedavg_worker "$@" --set shared_dir=branch --set private_dir=new
        expect 0 'so the run will stop early' fedavg_worker "$@" --set shared_dir=more --set privacy_epsilon=6 --set num_epochs=12
        holds "$(epsilon_of more) > 5 && $(epsilon_of more) <= 6 && $(field epoch <more/metrics_final.json) < 12"
        expect 0 ': finished' fedavg_status more
        [ "$(fedavg_report more --json | field finished)" = true ]
        rm -r again branch more
    done
    expect 2 'cannot be added' fedavg_worker --id 0 --set private_dir=example.private --set shared_dir=mixed
}

test_sites_that_train_alone_are_finished_at_their_budget() {
    private_run privacy=example privacy_noise=1 privacy_epsilon=6 private_dir=private exchange=none num_epochs=30
    expect 0 'privacy_epsilon allows no more' fedavg_launch
    expect 0 'workers: finished' fedavg_status output
    expect 0 '(example, 1e-05)' fedavg_report output
}

test_a_rollback_sends_the_same_again_or_is_charged() {
    private_run privacy=client privacy_noise=2 privacy_epsilon=5.4 private_dir=private keep_rounds=all num_epochs=4
    fedavg_worker --id 0-2
    cp -r output before
    cp -r private old
    rm output/model_{?_3,combined_3,final}.safetensors
    fedavg_worker --id 0-2
    same_result before output
    [ "$(epsilon_of output)" = "$(epsilon_of before)" ]

    rm output/model_{?_[23],combined_[23],final}.safetensors
    expect 0 'stopping early: privacy_epsilon' fedavg_worker --id 0-2
    [ "$(field round <output/metrics_final.json)" = 2 ]
    holds "$(epsilon_of output) > $(epsilon_of before) && $(epsilon_of output) <= 5.4"
    expect 1 'tensors differ' fedavg_inspect diff {before,output}/model_0_2.safetensors

    expect 1 'knows of 4' fedavg_worker --id 0-2 --set private_dir=old
    expect 1 'knows of 0' fedavg_worker --id 0-2 --set private_dir=new
    sed -i 's/"sequence": 5/"sequence": 1/' private/ledger/1.json
    expect 1 'does not add up' fedavg_worker --id 0-2
}

steps_in() {
    tail -c +"$(($(od -An -N8 -tu8 "$1") + 9))" "$1" | od -An -N8 -tu8 | xargs
}

test_an_optimizers_state_is_used_only_if_its_steps_were_charged() {
    local home name
    private_run privacy=example privacy_noise=1 private_dir=private min_workers=2 num_epochs=1 round_timeout=0.2
    fedavg_worker --id 0-2
    home=$(echo private/runs/*)
    mkdir "$home/outbox/2_1.safetensors" # So it fails between saving its state and being charged.
    expect 1 '2_1.safetensors' fedavg_worker --id 2 --set num_epochs=2
    exists "$home/state/*_2_1.safetensors"
    rmdir "$home/outbox/2_1.safetensors"
    fedavg_worker --id 0-1 --set num_epochs=2
    fedavg_worker --id 0-2 --set num_epochs=3
    [ "$(steps_in "$home"/state/*_2_2.safetensors)" = "$(field steps <private/ledger/2.json)" ]
    [ "$(steps_in "$home"/state/*_1_2.safetensors)" = "$(field steps <private/ledger/1.json)" ]

    # Nor can the directory pass a run without noise off as one with.
    sed '/^privacy/d' config.yml >bare.yml
    fedavg_worker -c bare.yml --id 0-2 --set shared_dir=bare
    name=$(grep -o '"run": "[0-9a-f]*' bare/run.json | cut -d'"' -f4)
    sed "s/$(basename "$home")/$name/" output/run.json >bare/run.json
    expect 1 'not made under privacy' fedavg_worker --id 0-2 --set shared_dir=bare --set num_epochs=4
}

test_a_site_that_missed_a_branch_still_counts_its_trunk() {
    private_run privacy=client privacy_noise=2 num_epochs=1
    fedavg_worker --id 0-1 --set private_dir=pair &
    fedavg_worker --id 2 --set private_dir=single
    wait $!
    set -- --set num_epochs=2 --set branch_from=output/model_final.safetensors
    fedavg_worker --id 0-1 --set private_dir=pair --set shared_dir=second --set num_partitions=2 "$@"
    set -- --set shared_dir=third --set num_epochs=3 --set branch_from=second/model_final.safetensors
    fedavg_worker --id 0-1 --set private_dir=pair "$@" &
    expect 0 "privacy: $(printf 'epsilon %.4s' "$(epsilon_of second)")" fedavg_worker --id 2 --set private_dir=single "$@"
    wait $!
}

test_no_update_enters_two_sums_with_different_noise() {
    local id
    private_run privacy=client privacy_noise=2 secure_aggregation=true roster=roster num_epochs=1 worker_timeout=0.5
    make_roster 3
    run_members 3
    rm output/{model_combined_0.safetensors,model_final.safetensors,masks/*} site0/runs/*/outbox/*
    run_members 3
    for id in 0 1 2; do [ "$(field steps <site$id/ledger/$id.json)" = 2 ]; done
}

test_one_private_dir_serves_one_run_at_a_time() {
    private_run privacy=client privacy_noise=1 private_dir=private
    expect 0 '(client, 1e-05)' fedavg_launch --sweep seed=0,1 --set shared_dir=sweep --set num_epochs=1
    expect 2 'give one --private-dir' fedavg_report sweep --private-dir private --private-dir other
    expect 2 'branch_from' fedavg_privacy budget -c config.yml --set branch_from=sweep/x.safetensors
    start 0
    eventually exists 'output/model_0_0*'
    expect 2 'already running with the private_dir' fedavg_worker --id 0
    expect 2 'another run is using' fedavg_worker --id 1 --set shared_dir=other
}

test_crashes_change_no_bit_under_noise_and_masks() {
    local id stage
    private_run privacy=example privacy_epsilon=8 secure_aggregation=true roster=roster num_epochs=6 worker_timeout=0.5
    make_roster 3
    same_secrets
    for id in 0 1 2; do cp -r site$id twin$id && start $id --set private_dir=twin$id --set shared_dir=calm; done
    finish 0 1 2
    for id in 0 1 2; do start_member $id; done
    id=0
    for stage in keys_0 shares_1 update_2 confirmation_3 reveal_4; do
        pause_when exists "output/masks/${stage}_*_$id.*"
        crash $id
        resume
        start_member $id
        id=$(((id + 1) % 3))
    done
    finish 0 1 2
    same_result calm output
    [ "$(epsilon_of output)" = "$(epsilon_of calm)" ]
    expect 0 'agree with the roster' fedavg_inspect audit output --roster roster
    [ "$(exposed output)" = 'noised_models masked_update classes samples timing' ]
    [ "$(find output/signatures -type f | wc -l)" -lt 90 ]
}

test_masks_survive_the_loss_of_the_leader_and_another() {
    local id
    private_run secure_aggregation=true roster=roster num_partitions=5 min_workers=3 keep_rounds=all
    make_roster 5
    for id in 0 1 2 3 4; do start_member $id; done
    pause_when exists 'output/masks/shares_1_*_0_0.json'
    crash 0
    pause_when exists 'output/masks/keys_2_*_0_3.json'
    crash 3
    resume
    finish 1 2 4
    expect 0 'round 2: agrees' fedavg_inspect audit output --roster roster
    grep -q 'closed without worker 0' 1.log
}

# plant NAME FILE [RUN]: puts the file there, with the signatures that it has in that run.
plant() {
    local signature
    cp "$2" "output/$1"
    for signature in ${3:+"$3/signatures/$(basename "$2")".*}; do
        cp "$signature" "output/signatures/$(basename "$1")${signature##*"$(basename "$2")"}"
    done
}

test_planted_files_never_reach_a_model() {
    local id name planted
    private_run roster=roster keep_rounds=all num_epochs=4 patience=9
    make_roster 3
    run_members 3 --set shared_dir=clean
    run_members 3 --set shared_dir=other --set learning_rate=0.3

    # Without the roster's keys, a forger makes files that are sound in every other way.
    start_member 0 --events
    eventually exists 'output/model_0_0*'
    mkdir forger
    cp output/model_init.safetensors forger
    grep -v '"roster"\|"signatures"' output/run.json | tr -d '\n' | sed 's/, *}/}/g' >forger/run.json
    sed '/^roster/d' config.yml >forger.yml
    fedavg_data generate poison.tar --pictures 400 --classes 4 --size 8 --seed 9
    fedavg_worker -c forger.yml --id 0-2 --set shared_dir=forger --set data_path=poison.tar
    fedavg_inspect verify forger/model_1_0.safetensors

    planted=(model_1_0.safetensors model_combined_3.safetensors metrics_0.json model_final.safetensors
        model_2_0.safetensors model_1_1.safetensors model_combined_0.safetensors model_best.safetensors)
    for name in "${planted[@]:0:4}"; do plant "$name" "forger/$name"; done
    plant model_2_0.safetensors output/model_0_0.safetensors output # Another member's.
    for name in "${planted[@]:5}"; do plant "$name" "other/$name" other; done # Another run's.
    for id in 1 2; do start_member $id --events; done
    pause_when exists 'output/model_2_2*'
    damage output/model_2_2.safetensors
    plant model_0_3.safetensors output/model_0_1.safetensors output # An earlier round's.
    resume
    finish 0 1 2
    same_result clean output
    for name in "${planted[@]}" model_0_3.safetensors; do
        events quarantined ./?.log | grep -q "$name: .*signature"
        exists "output/rejected/$name.*"
    done
}

test_audit_and_workers_hold_a_run_against_the_roster() {
    private_run roster=roster
    make_roster 3
    run_members 3
    expect 0 "the run's own copy" fedavg_inspect audit output
    sed "1s/ .*/ $(fedavg_privacy keygen stranger)/" roster >other
    expect 1 'another roster' fedavg_inspect audit output --roster other
    expect 1 'this site is not in the roster' fedavg_worker --id 0 --set roster=other --set private_dir=stranger
    sed '/^roster/d' config.yml >unsigned.yml
    expect 2 'begun with a roster' fedavg_worker -c unsigned.yml --id 0
    fedavg_launch -c unsigned.yml --set shared_dir=unsigned
    expect 1 'no signature' fedavg_inspect audit unsigned --roster roster
    expect 1 'no signature' fedavg_worker --id 0 --set private_dir=site0 --set shared_dir=unsigned

    expect 0 "the run's own copy" fedavg_report output
    expect 0 'Accuracy' fedavg_report output --roster roster
    expect 1 'another roster' fedavg_report output --roster other
    expect 1 'no signature' fedavg_report unsigned --roster roster
    expect 0 'test accuracy' fedavg_status output

    sed -i '0,/"f1": 0/s//"f1": 1/' output/metrics_final.json
    expect 1 'metrics_final.json: it has no signature' fedavg_inspect audit output
    expect 1 'metrics_final.json: it has no signature' fedavg_report output
    expect 0 'metrics_final.json: it has no signature' fedavg_status output
    [ "$(fedavg_status output --json | field test_accuracy)" = null ]
    sed -i 's/"num_epochs": 3/"num_epochs": 2/' output/run.json
    expect 1 'tampered' fedavg_worker --id 0 --set private_dir=site0
}

test_a_key_without_its_ledger_is_refused() {
    local lost
    private_run privacy=client privacy_noise=2 num_epochs=1 private_dir=private
    fedavg_worker --id 0-2
    mv private whole
    for lost in ledger 'ledger/*' ledger/1.json 'ledger accounts lock runs'; do
        rm -rf private second && cp -r whole private
        # shellcheck disable=SC2086
        (cd private && rm -r $lost)
        fedavg_privacy keygen private
        expect 1 'has a key, but has lost' fedavg_worker --id 0-2 --set shared_dir=second
        expect 1 'has a key, but has lost' fedavg_privacy budget -c config.yml
        [ ! -e second/model_0_0.safetensors ]
    done
}

test_a_restored_ledger_never_repeats_noise() {
    local privacy
    for privacy in example client; do
        rm -rf private backup output first
        private_run privacy=$privacy privacy_noise=2 num_partitions=1 num_epochs=1 private_dir=private
        fedavg_worker --id 0
        cp -r private backup && cp -r output first
        chmod 644 private/secret_key
        fedavg_worker --id 0 --set num_epochs=2
        [ -z "$(find private/secret_key -perm /077)" ]
        fedavg_worker --id 0 --set num_epochs=2 --set private_dir=backup --set shared_dir=first
        expect 1 'tensors differ' fedavg_inspect diff --tolerance 0.01 {output,first}/model_final.safetensors
    done
}

test_what_init_from_has_learnt_is_counted_or_declared_public() {
    private_run privacy=example privacy_noise=1 num_epochs=2 private_dir=private
    fedavg_worker --id 0-2 --set num_epochs=4 --set shared_dir=whole --set private_dir=other
    fedavg_worker --id 0-2
    set -- --id 0-2 --set init_from=output/model_final.safetensors
    fedavg_worker "$@" --set shared_dir=second
    holds "($(epsilon_of second) / $(epsilon_of whole) - 1) ^ 2 < 1e-18"
    expect 2 'another privacy_delta' fedavg_worker "$@" --set shared_dir=third --set privacy_delta=1e-6
    expect 2 'under another private_dir' fedavg_worker "$@" --set shared_dir=third --set private_dir=new

    sed '/^priva/d' config.yml >bare.yml
    fedavg_launch -c bare.yml --set shared_dir=bare
    set -- --id 0-2 --set init_from=bare/model_final.safetensors --set shared_dir=third --set private_dir=new
    expect 2 'trained without noise' fedavg_worker "$@"
    [ ! -e third/run.json ]
    expect 0 'the first model with all that it has learnt' fedavg_worker "$@" --set privacy_public=init_from
    [ "$(epsilon_of third)" = "$(epsilon_of output)" ]
    exposed third | grep -w first_model
}

test_scores_stay_at_the_site_unless_their_data_are_public() {
    private_run privacy=example privacy_noise=1 num_epochs=2 private_dir=private
    expect 0 'Test accuracy' fedavg_launch
    [ -z "$(grep -rlE 'accuracy|loss' output --exclude=run.json || true)" ]
    [ "$(exposed output)" = 'noised_update noised_models classes samples timing' ]
    fedavg_eval output/model_final.safetensors data.tar --json >eval.json
    expect 0 "$(awk "BEGIN { printf \"%.2f\", 100 * $(field accuracy <eval.json) }")" fedavg_report output --private-dir private
    fedavg_launch --set shared_dir=public --set privacy_public=scores
    exposed public | grep -w scores
    [ -e public/model_best.safetensors ]
}

test_exposure_finds_the_scores_of_a_masked_run() {
    local id
    private_run secure_aggregation=true roster=roster partition=own num_epochs=2
    make_roster 3
    make_sites
    for id in 0 1 2; do start_member $id --set data_path=$id.tar; done
    finish 0 1 2
    fedavg_privacy exposure output >exposed
    grep '0-2: figures on .* only their sum' exposed
    expect 1 0 grep -c 'errors by class' exposed
    fedavg_inspect audit output
    fedavg_report output -o report.html
    for id in 0 1 2; do start_member $id --set data_path=$id.tar --set shared_dir=open --set privacy_public=scores; done
    finish 0 1 2
    rm -r open/masks open/state/scores_* open/metrics_final.json
    fedavg_privacy exposure open | grep '0-2: figures on .*errors by class.*(metrics_'
}

test_the_tutorial_reaches_its_result() {
    [ -z "${SANITIZED:-}" ] || skip 'it takes minutes under a sanitizer'
    # shellcheck disable=SC2016 # Those are the page's fences.
    sed -n '/^```sh/,/^```$/{/^```/!p}' "$ROOT/docs/privacy.md" >tutorial.sh
    bash -e tutorial.sh >tutorial.log 2>&1
    holds "$(cat private0/runs/*/metrics_0_final.json | field accuracy) > 0.5 && $(epsilon_of shared) <= 3"
    grep -q 'signatures: agree with the roster' tutorial.log
    [ "$(exposed shared)" = 'noised_models masked_update classes samples timing' ]
}

run_tests
