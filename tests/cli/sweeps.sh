#!/usr/bin/env bash
# fedavg_launch --sweep, and the report on many runs.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

METHODS=(--sweep 'strategy=fedavg,fedprox,scaffold' --sweep 'exchange=parameters,none' --sweep 'seed=0,1,2')

test_two_commands_compare_four_methods() {
    tiny_run partition=dirichlet optimizer=sgd learning_rate=0.05
    fedavg_launch "${METHODS[@]}" >launch.txt 2>launch.log
    grep 'passing over 6 of the 18' launch.log
    fedavg_report output --table text --figures figures >report.txt
    diff launch.txt report.txt
    for method in fedavg fedprox scaffold alone; do
        grep "^  $method  *3  .* ± " report.txt
        grep ">$method</text>" figures/validation_accuracy.svg
    done
    [ "$(grep -c '<polygon' figures/validation_accuracy.svg)" = 4 ]
    fedavg_launch --set shared_dir=single --set strategy=scaffold --set seed=2
    same_result single output/exchange=parameters,seed=2,strategy=scaffold
}

test_a_sweep_resumes_and_grows() {
    tiny_run num_epochs=8
    fedavg_launch --set shared_dir=calm --sweep seed=0,1,2 --sweep learning_rate=0.01,0.003
    fedavg_launch --sweep seed=0,1 --sweep learning_rate=0.01,0.003 &
    eventually test -e output/learning_rate=0.01,seed=0/model_init.safetensors
    kill -TERM $! 2>/dev/null || true
    wait $! || true
    fedavg_launch --sweep learning_rate=0.003,0.01 --sweep seed=2,1,0 --json >results.json
    [ "$(grep -c '"directory"' results.json)" = 6 ]
    for run in calm/*=*; do same_result "$run" "output/${run#calm/}"; done
    expect 2 'other settings' fedavg_launch --sweep seed=0 --sweep learning_rate=0.01 --set batch_size=8
}

test_a_run_that_fails_does_not_stop_the_others() {
    tiny_run optimizer=sgd
    expect 1 '1 of the 2 runs failed' fedavg_launch --sweep learning_rate=1e9,0.05
    expect 0 '(seed 0, unfinished)' fedavg_report output
    grep 'learning_rate=0.05  *1  *[0-9]' said.txt
}

test_values_may_be_lists_and_paths_and_schemes() {
    tiny_run num_epochs=1
    mkdir 'a b' && cp data.tar 'a b/'
    fedavg_launch --set "shared_dir=it's \$\$5" --sweep 'augment=[], [crop, flip]' --sweep 'data_path=a b/data.tar' \
        --sweep exchange=parameters,gradients
    [ -e "it's \$5/augment=%5Bcrop%2C%20flip%5D,data_path=a%20b%2Fdata.tar,exchange=gradients/run.json" ]
}

test_a_sweep_that_makes_no_sense_is_refused_before_it_starts() {
    tiny_run
    expect 2 "did you mean 'learning_rate'" fedavg_launch --sweep lr=1,2
    expect 2 'must be one of' fedavg_launch --sweep strategy=fedavg,fedprocs
    expect 2 'strategy=scaffold has no run' fedavg_launch --sweep strategy=fedavg,scaffold
    expect 2 'a value is empty' fedavg_launch --sweep seed=1,
    expect 2 "'1' twice" fedavg_launch --sweep seed=1,1
    expect 2 'swept twice' fedavg_launch --sweep seed=1 --sweep seed=2
    expect 2 'gives that key too' fedavg_launch --sweep seed=1 --set seed=2
    expect 2 'cannot be swept' fedavg_launch --sweep shared_dir=a,b
    expect 2 'at most 1000 runs' fedavg_launch --sweep "seed=$(seq -s, 40)" --sweep "batch_size=$(seq -s, 40)"
    [ ! -e output ]
    fedavg_launch --set num_epochs=1
    expect 2 'holds a single run' fedavg_launch --sweep seed=1,2
}

test_the_report_compares_only_like_with_like() {
    tiny_run num_epochs=1 partition=dirichlet
    fedavg_launch
    fedavg_data generate other.tar --pictures 400 --classes 4 --size 8 --seed 1
    for change in partition_alpha=0.4 data_path=other.tar validation_fraction=0.2 num_partitions=2; do
        rm -rf alone
        fedavg_launch --set shared_dir=alone --set exchange=none --set $change
        fedavg_report output alone >report.txt
        [ "$(grep -c '^Last model' report.txt)" = 2 ]
        grep Gain report.txt && false
    done
    fedavg_launch --set shared_dir=reseeded --set exchange=none --set seed=1
    expect 0 'do not all have the same seeds' fedavg_report output reseeded
    grep ' Gain ' said.txt && false
    fedavg_launch --set shared_dir=longer --set exchange=none --set num_epochs=2
    fedavg_report output longer | grep Gain && false
    cp -r output copy
    fedavg_report output copy ./output/ >twice.txt
    [ "$(grep -c '^  \(output\|copy\|./output/\)  *1 ' twice.txt)" = 2 ]
}

test_branches_are_seeds_of_one_method_only_if_their_trunks_are() {
    tiny_run num_epochs=1
    fedavg_launch --sweep seed=0,1 --sweep strategy=fedavg,fedprox
    for trunk in output/*=*; do
        fedavg_launch --set "branch_from=$trunk/model_final.safetensors" --set "shared_dir=branches/${trunk#*/}" \
            --set num_epochs=2 --set "seed=${trunk:12:1}"
    done
    [ "$(fedavg_report branches | grep -c '^  branch_from=epoch 1 of ....  *2 ')" = 2 ]
    fedavg_report branches/seed=0,strategy=fedavg branches/seed=1,strategy=fedprox | grep ± && false
    expect 0 'where it branched off' fedavg_report branches
}

test_lost_records_are_pointed_out() {
    tiny_run client_fraction=0.67
    fedavg_launch
    fedavg_report --table markdown output >whole.txt
    expect 1 0 grep -c 'lost the records\|left out' whole.txt
    sed -i 1d output/workers/1.jsonl
    grep 'Sent, MB' whole.txt
    expect 0 'times and traffic are unknown' fedavg_report --table markdown output
    fedavg_report --table markdown output >torn.txt
    expect 1 0 grep -c 'Sent, MB' torn.txt
    [ "$(fedavg_report --json output | field lost_records)" = 1 ]
}

run_tests
