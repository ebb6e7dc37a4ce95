#!/usr/bin/env bash
# Real processes under kills, damage and a failing disk.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

test_fifty_kills_end_in_the_same_tensors() {
    PICTURES=4000 tiny_run num_epochs=150 strategy=fedavgm server_momentum=0.5
    local began=${EPOCHREALTIME/[.,]/} slice
    fedavg_launch --set shared_dir=calm
    # The pauses add up to a third of the calm run, whatever the machine's speed.
    slice=$(((${EPOCHREALTIME/[.,]/} - began) / 750))
    RANDOM=1
    for id in 0 1 2; do start $id --events; done
    for _ in {1..50}; do
        sleep "$((RANDOM % 11 * slice))e-6"
        id=$((RANDOM % 3))
        [ ! -e output/metrics_final.json ]
        crash $id
        start $id --events
    done
    finish 0 1 2
    holds "$(events resumed [0-9].log | sort -u | wc -l) > 3"
    same_result output calm
}

test_kills_and_threads_cost_no_bit_in_mixed_precision() {
    PICTURES=2000 tiny_run num_epochs=24 precision=mixed batch_size=32 "layers=$WIDE_LAYERS"
    fedavg_launch --set shared_dir=calm --set threads=1
    for id in 0 1 2; do start $id --set threads=$((id + 1)); done
    for id in 0 1 2; do
        pause_when test -e "output/metrics_$((3 * id)).json"
        crash $id
        resume
        start $id --events
    done
    finish 0 1 2
    events resumed [0-9].log
    same_result output calm
}

test_a_signal_stops_a_run_that_then_resumes_and_continues() {
    PICTURES=4000 tiny_run num_epochs=40
    fedavg_launch --set shared_dir=calm
    for signal in INT TERM; do
        epochs=$(find . -path './output/metrics_*' | wc -l)
        fedavg_launch --set num_epochs=35 2>launch.log &
        eventually test -e "output/metrics_$((epochs + 1)).json"
        kill -$signal $!
        fails $!
        grep -q 'run the same command again' launch.log
        expect 0 'stopped on' fedavg_status output
        rm launch.log
    done
    fedavg_launch --set num_epochs=35
    expect 0 'resuming at epoch 36/40' fedavg_launch
    same_result output calm
}

test_the_launcher_restarts_a_crashed_worker() {
    PICTURES=4000 tiny_run num_epochs=40
    fedavg_launch --set shared_dir=calm
    fedavg_launch 2>launch.log &
    eventually test -e output/metrics_0.json
    kill -KILL "$(field pid <output/heartbeats/0.json)"
    wait $!
    grep -q 'worker 0 crashed' launch.log
    same_result output calm
}

test_the_others_finish_without_the_leader_and_it_can_return() {
    PICTURES=4000 tiny_run num_epochs=40 min_workers=2 worker_timeout=1
    for id in 0 1 2; do start $id; done
    pause_when test -e output/metrics_1.json
    resume
    crash 0
    finish 1 2
    expect 0 'contributors: [{"worker":1,' fedavg_inspect show output/model_final.safetensors
    start 0 --set num_epochs=60 --set worker_timeout=30
    eventually test -e output/model_0_40.safetensors
    start 1 --set num_epochs=60
    finish 0 1
    expect 0 'contributors: [{"worker":0,' fedavg_inspect show output/model_final.safetensors
}

test_a_stalled_leader_is_replaced_and_rejoins() {
    PICTURES=4000 tiny_run num_epochs=60 min_workers=2 worker_timeout=1
    for id in 0 1 2; do start $id; done
    eventually test -e output/metrics_1.json
    kill -STOP "${workers[0]}"
    eventually test -e output/metrics_30.json
    kill -CONT "${workers[0]}"
    finish 0 1 2
    fedavg_inspect audit output
    [ "$(grep -h 'Test accuracy' [0-9].log | uniq | wc -l)" = 1 ]
}

test_a_slow_live_worker_is_waited_for_unless_round_timeout_says_otherwise() {
    PICTURES=12000 tiny_run num_partitions=2 num_epochs=30 local_epochs=30 batch_size=2 partition=sizes \
        'partition_sizes=[0.999, 0.001]' min_workers=1 worker_timeout=1
    for folder in output hasty; do
        start 0 --set shared_dir=$folder
        eventually test -e $folder/model_init.safetensors
        start 1 --set shared_dir=$folder --set round_timeout="$([ $folder = hasty ] && echo 0 || echo none)"
        finish 0 1
    done
    holds "$(field waiting_seconds <output/workers/1.jsonl) > 1"
    expect 0 'contributors: [{"worker":0,' fedavg_inspect show output/model_final.safetensors
    expect 0 'contributors: [{"worker":1,' fedavg_inspect show hasty/model_final.safetensors
}

test_a_duplicate_id_is_refused_and_no_wait_is_endless() {
    tiny_run
    start 0 --events
    eventually events blocked 0.log
    grep -q 'waiting for workers 1 and 2 to finish epoch 1/3; not running: 1 and 2' 0.log
    expect 2 'worker 0 is already running' fedavg_worker --id 0 --set num_epochs=99
    expect 2 "This one's is from SLURM_PROCID" env SLURM_PROCID=0 fedavg_worker
    expect 1 'gave up after 1 s of waiting for worker 2' fedavg_worker --id 1 --set give_up_after=1
    expect 0 'epoch 1/3, waiting for 2' fedavg_status output
    crash 0
    expect 0 '0 dead on' fedavg_status output
    fedavg_launch
    [ "$(wc -l <output/workers/1.jsonl)" = 3 ]
}

test_the_launcher_names_a_hung_worker_and_ends() {
    PICTURES=4000 tiny_run num_epochs=1000 worker_timeout=0.5 give_up_after=1
    fedavg_launch 2>launch.log &
    eventually test -e output/metrics_0.json
    kill -STOP "$(field pid <output/heartbeats/1.json)"
    fails $!
    grep -q 'not running: 1' launch.log
}

test_a_damaged_update_is_set_aside_and_sent_again() {
    tiny_run
    fedavg_launch --set shared_dir=calm
    start 0
    start 2
    eventually test -e output/model_2_0.safetensors
    damage output/model_2_0.safetensors
    start 1
    finish 0 1 2
    grep -q 'model_2_0.safetensors: damaged.*set aside as rejected/' output/log.txt
    same_result output calm
}

test_a_damaged_combined_model_is_made_again() {
    tiny_run
    fedavg_launch --set shared_dir=calm
    fedavg_launch --set num_epochs=2
    truncate -s 999 output/model_combined_1.safetensors
    expect 0 'model_combined_1.safetensors: truncated' fedavg_launch
    same_result output calm
}

test_a_full_disk_or_a_vanished_directory_is_an_error_and_the_run_resumes() {
    tiny_run
    fedavg_launch --set shared_dir=calm
    fedavg_launch --set num_epochs=1
    expect 1 'cannot write output/state/worker_0_1.safetensors: File too large' \
        bash -c 'ulimit -f 10 && fedavg_worker --id 0'
    [ -z "$(ls output/tmp)" ]
    start 0 --events
    eventually events blocked 0.log
    mv output elsewhere
    fails "${workers[0]}"
    grep -q 'output.*No such file or directory' 0.log
    mv elsewhere output
    fedavg_launch
    same_result output calm
}

test_sites_with_their_own_pictures_agree_on_the_classes() {
    tiny_run num_partitions=2 partition=own
    fedavg_data generate two.tar --pictures 100 --classes 2 --size 8
    start 0 --set data_path=two.tar
    start 1
    finish 0 1
    expect 0 'classes: ["stripes0","stripes1","stripes2","stripes3"]' fedavg_inspect show output/model_final.safetensors
    grep -q '"worker":0,"samples":87,.*"worker":1,"samples":362,' said.txt
}

run_tests
