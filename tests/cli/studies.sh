#!/usr/bin/env bash
# fedavg_site, with a folder as the address.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/cli/consortium.sh
. "$ROOT/tests/cli/consortium.sh"

test_no_planted_study_starts() {
    plant_bad_studies
    [ "$(ls lungs)" = queue ]
}

test_weights_travel_with_a_sweep_and_nothing_shows_without_a_key() {
    make_consortium north east
    fedavg_site submit north study.yml >submit.log
    run_agents north east
    fedavg_site submit north study.yml --set name='next one' --set init_from=lungs/baseline/model_final.safetensors \
        --sweep learning_rate=0,0.01 >submit.log
    [ "$(find lungs/queue/files -type f | wc -l)" = 1 ]
    run_agents north east
    export FEDAVG_PRIVATE_DIR=east
    same_result lungs/baseline lungs/next%20one,learning_rate=0
    if same_result lungs/baseline lungs/next%20one,learning_rate=0.01; then return 1; fi
    fedavg_report lungs | grep -q '1 (east)  *next one, learning_rate=0.01'
    if grep -rE 'stripes|accuracy|weight|chest|north|"run"' lungs; then return 1; fi
    [ -z "$(find north east -name init_from.safetensors)" ]
    expect 2 'a run called baseline already' fedavg_site submit north study.yml

    # The store forgets that the first was run.
    rm -r lungs/baseline lungs/queue/1
    run_agents north east
    [ ! -e lungs/baseline ]
    fedavg_site submit north study.yml --set name=spoilt --set init_from=lungs/next%20one,learning_rate=0/model_final.safetensors >submit.log
    for file in lungs/queue/files/*; do damage "$file"; done
    run_agents east
    answer_of east 4 | grep -q 'declined: its init_from is missing, altered'
}

test_approval_shows_what_will_leave() {
    make_consortium north east south
    write_policy east 'approve: manual'
    fedavg_site submit north study.yml --set secure_aggregation=true >submit.log
    expect 2 'is called baseline too' fedavg_site submit north study.yml
    run_agents north south &
    run_agents east
    [ "$(answer_of east 1)" = 'pending: it awaits fedavg_site approve' ]
    eventually grep -q accepted north.log
    expect 2 'already running' fedavg_site run north
    [ ! -e lungs/baseline ]
    fedavg_site approve east baseline >approval.txt
    grep -q 'secure_aggregation: true' approval.txt
    run_agents east
    wait $!
    diff <(sed -n '/^A reader/,/^Study/{/^Study/d;p}' approval.txt) \
        <(fedavg_privacy exposure lungs/baseline --private-dir east | sed 's/ ([^ ]*)$//')
    expect 2 'that is still open' fedavg_site approve east 1
}

test_a_study_of_statistics_gives_a_cohort_table() {
    make_consortium north east south
    write_policy east 'approve: manual'
    printf '%s\n' 'kind: statistics' 'secure_aggregation: true' >>study.yml
    expect 2 'training or statistics' fedavg_site submit north study.yml --set kind=census
    fedavg_site submit north study.yml --set name=careless --set min_cell=1 >submit.log
    fedavg_site submit north study.yml >submit.log
    run_agents east
    answer_of east 1 | grep -q 'declined: this site requires a min_cell of at least 5'
    expect 0 'It trains nothing' fedavg_site approve east baseline
    run_agents north east south
    [ "$(answer_of south 2)" = finished ]
    expect 0 'Cohort: 3 sites' fedavg_report lungs --private-dir east --roster roster.txt
    fedavg_report lungs --private-dir east | grep -Eq '^ +Examples +300 +60 +360$'
    if grep -rE 'stripes|examples' lungs; then return 1; fi
}

test_a_study_can_be_cancelled_and_left() {
    make_consortium north east south
    fedavg_site submit north study.yml --set num_epochs=100000 --set min_workers=2 --sweep seed=1,2 >submit.log
    run_agents north east south &
    eventually grep -q 'epoch 2/' south.log
    expect 2 'only its submitter, north' fedavg_site cancel east 1
    fedavg_site withdraw south 1 >withdraw.log
    eventually grep -q 'closed without worker 2' north.log
    fedavg_site cancel north baseline,seed=1 >cancel.log
    for site in north east; do eventually grep -q 'seed=2: training' $site.log; done
    for site in east south; do fedavg_site withdraw $site baseline >withdraw.log; done
    wait $!
    [ "$(answer_of east 1)" = 'stopped: it was cancelled' ]
    [ "$(answer_of south 1)" = withdrawn ]
    [ "$(answer_of north 2)" = 'stopped: too few sites are left' ]
}

test_a_budget_is_for_all_studies_on_one_data_set() {
    make_consortium north
    write_policy north 'require: {privacy_epsilon: 5}'
    printf '%s\n' 'privacy: example' 'privacy_epsilon: 2.5' >>study.yml
    fedavg_site submit north study.yml --sweep seed=1,2,3 >submit.log
    fedavg_site submit north study.yml --set name=other --set data=knee >submit.log
    run_agents north
    for run in baseline,seed=1 baseline,seed=2 other; do
        fedavg_inspect show --json lungs/$run/model_final.safetensors --private-dir north >model.json
        holds "$(field epsilon <model.json | tr -d '"') > 2.45 && $(field epsilon <model.json | tr -d '"') <= 2.5"
    done
    answer_of north 3 | grep -q 'declined: it is over budget: it asks for epsilon 2.5, and this site has 1.* of 5 left for chest'
}

# shellcheck disable=SC2016
test_a_trainer_gets_its_own_words_and_a_failure_stays_at_home() {
    make_consortium north east
    printf '%s\n' 'echo "$FEDAVG_ID $*" >>words' 'exec fedavg_worker -c worker.yml' >trainer
    for site in north east; do write_policy $site 'trainers: {mine: [sh, ../trainer, "a b;c"], idle: ["true"]}'; done
    fedavg_site submit north study.yml --set trainer=mine --set name='$(touch started)' --set 'tags.a=`touch started`' >submit.log
    run_agents north east
    [ "$(answer_of east 1) $(cat east/words)" = 'finished 1 a b;c' ]
    [ -z "$(find . -name started)" ]

    fedavg_site submit north study.yml --set trainer=idle --set name=idle >submit.log
    fedavg_site submit north study.yml --set name=lost >submit.log
    rm east.tar
    fedavg_site run north 2>north.log &
    expect 1 'east.tar' fedavg_site run east --once
    eventually grep -q 'lost: stopped' north.log
    kill -TERM $!
    wait $!
    [ "$(answer_of east 3)" = 'failed: its own log says why' ]
    fedavg_site list north | grep -q 'failed: its trainer has ended without a final model'
}

test_a_waiting_study_meets_the_policy_of_the_day() {
    make_consortium north east south
    fedavg_site submit north study.yml >submit.log
    fedavg_site submit north study.yml --set name=drawn --set client_fraction=0.6 --set min_workers=2 >submit.log
    run_agents north east &
    eventually grep -q accepted east.log
    write_policy east 'submitters: []'
    eventually grep -q 'drawn: declined' east.log
    wait $!
    [ "$(answer_of east 1)" = 'declined: north may not submit to this site' ]
    [ "$(answer_of north 2)" = 'stopped: too few sites are left' ]
}

test_a_run_serves_its_own_study_alone() {
    make_consortium north
    fedavg_site submit north study.yml >submit.log
    fedavg_site submit north study.yml --set data=knee --sweep seed=0 >submit.log
    write_policy north 'approve: manual'
    fedavg_site approve north 1 >approve.log
    run_agents north
    cp -r lungs/baseline lungs/baseline,seed=0
    sed -i 's/manual/auto/' north/policy.yml
    expect 1 'but run_name is' fedavg_site run north --once
    [ "$(answer_of north 2)" = 'failed: its own log says why' ]
}

test_a_late_site_does_not_begin_a_removed_run_again() {
    local name='Лёгкие: a name that is too long for a folder as it stands'
    make_consortium north east
    fedavg_site submit north study.yml --set min_workers=1 --set "name=$name" >submit.log
    run_agents north
    rm -r lungs/%D0*
    run_agents east
    [ "$(answer_of north 1), $(answer_of east 1)" = 'finished, stopped: its run has been removed' ]
}

is_gone() {
    ! grep -qs '^State:.[^Z]' "/proc/$1/status"
}

# shellcheck disable=SC2016
test_a_trainers_children_end_with_the_agent_or_without_the_store() {
    make_consortium north
    echo 'sleep 600 & echo $! >../child; wait' >trainer
    write_policy north 'trainers: {wrapped: [sh, ../trainer]}'
    fedavg_site submit north study.yml --set trainer=wrapped >submit.log
    for way in kill withdraw; do
        fedavg_site run north 2>north.log &
        eventually test -s child
        if [ $way = kill ]; then kill -KILL $!; else rm lungs/queue/1.json && fedavg_site withdraw north baseline >withdraw.log; fi
        eventually is_gone "$(cat child)"
        rm child
    done
}

test_members_come_and_go() {
    make_consortium north east
    fedavg_site submit north study.yml >submit.log
    run_agents north east
    cp roster.txt before.txt
    write_policy east 'roster: ../before.txt'
    sed -i 2d roster.txt
    make_consortium west
    fedavg_site submit north study.yml --set name=later >submit.log
    run_agents north east west
    grep -q 'study 1: passed over: this site is not in its roster' west.log
    [ "$(answer_of west 2)" = finished ]
    expect 1 'not in the roster' fedavg_report lungs/later --private-dir east
    fedavg_site list east | grep -q 'Study 2: this site is not in its roster'
}

test_a_faulty_policy_or_study_is_refused_by_name() {
    make_consortium north east
    local words line
    while IFS='|' read -r words line; do
        write_policy north "$line"
        expect 2 "$words" fedavg_site run north --once
    done <<'END'
unknown key 'requires'|requires: {secure_aggregation: true}
unknown key 'batch_size'|require: {batch_size: 3}
secure_aggregation has no value|require: {secure_aggregation: }
require takes indented|require: [secure_aggregation]
approve must be|approve: yes
no site called 'nroth'|submitters: [nroth]
address is missing|address: ~
seed is not for a data set|data: {chest: {seed: 1}}
takes a list of words|trainers: {a: python a.py}
needs the line|name: east
END
    write_policy north
    while IFS='|' read -r words line; do
        expect 2 "$words" fedavg_site submit north study.yml --set "$line"
    done <<'END'
cannot set threads|threads=2
cannot name a path|data_path=x
did you mean|lr=1
min_workers of at least 3|secure_aggregation=true
cannot be the name|name=queue
END
    expect 2 'has another name' fedavg_site init north --name other
    expect 2 'batch_size' fedavg_site submit north study.yml --sweep batch_size=4,0
    fedavg_site list north | grep -q 'No study'
}

run_tests
