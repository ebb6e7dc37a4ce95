#!/usr/bin/env bash
# Unusual folders. Workers either work there, or stop with the cause; and --check says which.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

# on_mount KIND: from now on, programs see the folders as mount_shim.c makes them.
on_mount() {
    export MOUNT=$1 LD_PRELOAD=${FEDAVG_SHIM:-$BUILD/tests/libmount_shim.so} ASAN_OPTIONS=verify_asan_link_order=0
}

# as_user UID UMASK PROGRAM...: all these users are in one group.
as_user() {
    # shellcheck disable=SC2016 # The inner shell expands them.
    setpriv --reuid "$1" --regid 61000 --clear-groups bash -c 'umask "$0" && exec "$@"' "${@:2}"
}

share_output() {
    [ "$(id -u)" = 0 ] || skip 'needs root, to act as two users'
    cp "$BUILD"/fedavg_{worker,status} .
    mkdir output && chgrp 61000 output && chmod "$1" output
}

test_check_fails_where_workers_do() {
    tiny_run
    for mount in 'links_fail Input/output error' 'cannot_seek Illegal seek'; do
        on_mount "${mount%% *}"
        expect 1 "${mount#* }" fedavg_status --check output
        grep -q 'will not do' said.txt
        expect 1 "${mount#* }" fedavg_worker --id 0
        [ ! -e output/run.json ]
    done
}

test_an_address_never_becomes_a_local_folder() {
    tiny_run
    for typed in gs://runs/a ' s3://runs/a' '"s3://runs/a"' s3//runs/a; do
        expect 2 'a run lives in a folder, or in s3://' fedavg_worker --id 0 --set "shared_dir=$typed"
    done
    expect 1 'lacks a slash' fedavg_inspect show s3:/runs/a/model_final.safetensors
    expect 2 'lacks a slash' fedavg_worker --id 0 --set shared_dir=s3:/runs/a
    for key in data_path logging_path private_dir; do
        expect 2 "$key is 's3://runs/a': it must be a path on this machine" fedavg_worker --id 0 --set $key=s3://runs/a
    done
    [ -z "$(find . -mindepth 1 -type d)" ]
}

test_links_that_cannot_leave_their_folder_still_pick_one_winner() {
    tiny_run min_workers=2
    fedavg_launch --set shared_dir=calm
    on_mount links_stay_in_folder
    expect 0 'hard links   they work' fedavg_status --check output
    fedavg_launch
    same_result output calm
    [ -z "$(find output -name 'tmp.*')" ]
}

test_check_sees_that_the_first_user_has_shut_the_second_out() {
    tiny_run num_partitions=1
    share_output 2775
    expect 0 'will do' ./fedavg_status --check output
    [ -z "$(ls -A output)" ]
    as_user 61001 022 ./fedavg_worker --id 0
    as_user 61002 007 ./fedavg_status --check output >check.log && false
    grep -q 'Permission denied.*chmod -R g+rwX' check.log
    chmod -R g+rwX output
    as_user 61002 007 ./fedavg_status --check output
    as_user 61002 007 ./fedavg_worker --id 0 --set num_epochs=4
}

test_two_users_work_in_a_sticky_folder() {
    tiny_run num_partitions=2 num_epochs=8
    fedavg_launch --set shared_dir=calm
    share_output 3770
    for epochs in 2 8; do # The second time the other user leads, and replaces the first one's files.
        for id in 0 1; do
            as_user $((61001 + (id + epochs / 8) % 2)) 007 ./fedavg_worker --id $id --set num_epochs=$epochs >>$id.log 2>&1 &
            workers[id]=$!
        done
        finish 0 1
    done
    same_result output calm
    fedavg_inspect diff {output,calm}/model_best.safetensors
    fedavg_inspect audit output
    [ -z "$(find output -name 'model_?_[0-5].safetensors')" ]
}

test_a_run_outlives_its_tmp_folder() {
    tiny_run give_up_after=5
    fedavg_launch --set shared_dir=calm
    start 0
    start 1
    eventually test -e output/model_0_0.safetensors -a -e output/model_1_0.safetensors
    kill -STOP "${workers[0]}"
    start 2
    eventually test -e output/model_2_0.safetensors
    eventually rm -r output/tmp
    resume
    eventually test -e output/metrics_final.json
    finish 0 1 2
    same_result output calm
}

test_a_leader_that_can_never_publish_gives_up() {
    tiny_run num_partitions=1 give_up_after=1
    on_mount models_vanish
    expect 1 'gave up after 1 s' timeout 30 fedavg_worker --id 0
}

test_a_slow_leader_that_progresses_is_left_to_it() {
    tiny_run num_epochs=1 worker_timeout=1
    fedavg_launch --set shared_dir=calm --set worker_timeout=30
    (on_mount slow_update && exec fedavg_worker --id 0) >0.log 2>&1 &
    workers[0]=$!
    eventually test -e output/model_0_0.safetensors
    start 1
    start 2
    finish 0 1 2
    for id in 1 2; do
        holds "$(field bytes_written <output/workers/$id.jsonl) < $(field bytes_written <calm/workers/0.jsonl) * 0.9"
    done
}

run_tests
