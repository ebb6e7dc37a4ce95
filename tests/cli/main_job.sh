#!/usr/bin/env bash
# The main job, and what it says to bad input.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

test_five_terminals_with_the_original_keys() {
    fedavg_data generate data.tar --pictures 300 --classes 3
    printf '%s\n' 'batch_size: 16' 'learning_rate: 1e-3' 'num_epochs: 3' 'num_partitions: 5' \
        'model_name: SimpleCNN' 'device_name: cpu' 'data_path: data.tar' 'logging_path: all.log' >config.yml
    for id in 3 1 4 0 2; do
        printf 'seven\n5\n%s\n' $id | fedavg_worker >$id.log 2>&1 &
        workers[id]=$!
    done
    finish 0 1 2 3 4
    [ "$(grep -h 'Test accuracy' [0-9].log | uniq -c | awk '{ print $1 }')" = 5 ]
    [ "$(grep -c 'ids go from 0 to 4' 3.log)" = 2 ]
    holds "$(field accuracy <output/metrics_final.json) > 0.6"
    [ "$(grep -c 'epoch ./3: loss' all.log)" = 15 ]
    [ "$(wc -l <output/workers/4.jsonl)" = 3 ]
    [ "$(echo output/model_{0,combined}_*)" = "$(echo output/model_{0,combined}_{1,2}.safetensors)" ]
    fedavg_inspect verify output/*.safetensors
    expect 0 'already finished' fedavg_worker --id 2
    expect 2 'no id was given' fedavg_worker
}

test_threads_arrival_and_processes_do_not_change_the_bits() {
    tiny_run 'augment=[crop, flip]'
    fedavg_launch --set threads=1
    fedavg_launch --set shared_dir=together --processes 1
    for id in 2 1 0; do
        start $id --set shared_dir=reversed --set threads=$((id + 2))
        sleep 0.2
    done
    finish 0 1 2
    same_result output reversed
    same_result output together
    fedavg_launch --set shared_dir=reseeded --set seed=1
    expect 1 'tensors differ' fedavg_inspect diff {output,reseeded}/model_final.safetensors
}

test_threads_do_not_change_the_bits_of_muon() {
    tiny_run optimizer=muon momentum=0.7 nesterov=true optimizer_state=reset strategy=fedprox
    fedavg_launch --set threads=1 --set shared_dir=one
    fedavg_launch --set threads=3 --processes 1
    same_result output one
}

test_threads_do_not_change_the_bits_with_a_serial_openblas() {
    local serial
    serial=/usr/lib/$(uname -m)-linux-gnu/openblas-serial
    [ -d "$serial" ] || skip 'needs libopenblas0-serial'
    # Its kernels for newer processors take small products without the buffer that is at stake.
    export LD_LIBRARY_PATH=$serial OPENBLAS_CORETYPE=Nehalem FEDAVG_KERNELS=blas
    tiny_run
    for threads in 1 4; do fedavg_launch --processes 1 --set threads=$threads --set shared_dir=$threads; done
    same_result 1 4
}

test_other_settings_or_data_are_refused_and_touch_nothing() {
    tiny_run
    fedavg_launch
    find output -printf '%p %s %T@\n' | sort >before
    expect 2 'batch_size is 16 there and 8 here; seed is 0 there and 1 here' \
        fedavg_worker --id 0 --set seed=1 --set batch_size=8
    expect 2 'can only rise' fedavg_worker --id 0 --set num_epochs=2
    find output -printf '%p %s %T@\n' | sort | cmp - before
    fedavg_data generate other.tar --pictures 400 --classes 4 --size 8 --seed 1
    expect 2 "differ from this run's" fedavg_worker --id 1 --set data_path=other.tar
}

test_files_of_another_run_are_never_taken_for_ours() {
    tiny_run
    fedavg_launch --set shared_dir=clean
    fedavg_launch --set shared_dir=stranger --set seed=1 --set keep_rounds=all
    mkdir output && cp stranger/model_combined_0.safetensors output
    expect 2 'from another run, but no run.json' fedavg_worker --id 0
    rm output/model_combined_0.safetensors
    fedavg_launch --set num_epochs=1
    cp stranger/{model_combined_2,model_1_1,model_final,model_best}.safetensors stranger/metrics_{1,final}.json output
    fedavg_launch
    same_result output clean
    [ "$(grep -c 'belongs to another run; set aside' output/log.txt)" = 6 ]
    cmp stranger/model_1_1.safetensors output/rejected/model_1_1.*
}

test_bad_input_gets_a_clear_error() {
    expect 2 'config.yml: No such file' fedavg_worker --id 0
    echo 'shared_dir: x' >config.yml
    expect 2 'data_path is missing' fedavg_worker --id 0
    tiny_run
    expect 2 "did you mean 'batch_size'" fedavg_launch --set batchsize=1
    expect 2 'nowhere: No such file' fedavg_launch --set data_path=nowhere
    expect 2 "unknown option '--idd'" fedavg_worker --idd 0
    expect 2 "unknown option '-i'" fedavg_worker -id 0
    expect 2 "device_name is 'mps', but there is no engine" fedavg_launch --set device_name=mps
    expect 2 'must be a position from 1 to 9' fedavg_worker --id 0 --set freeze_before=10
    expect 1 'cannot create the directory data.tar/run' fedavg_worker --id 0 --set shared_dir=data.tar/run
    mkdir -p pictures/train && printf '\xff\xd8\xff\xe0%040d' 0 >pictures/train/cat_1.jpg
    expect 1 'train/cat_1.jpg: truncated' fedavg_launch --set data_path=pictures
    ln -s ../../../cat_1.jpg pictures/train/cat_2.jpg && tar -cf linked.tar pictures
    expect 1 'cat_2.jpg: a link to ../../../cat_1.jpg, which is not in' fedavg_worker --id 0 --set data_path=linked.tar
    expect 2 'data.tar exists' fedavg_data generate data.tar
    head -c 20000 data.tar >cut.tar
    expect 1 'cut.tar: train_00000000.pack: truncated or damaged' fedavg_worker --id 0 --set data_path=cut.tar
    [ ! -e output ]
    expect 1 'loss is not finite' fedavg_launch --set optimizer=sgd --set learning_rate=1e9
    [ ! -e output/model_combined_0.safetensors ]
}

test_a_key_that_nothing_reads_draws_a_warning() {
    tiny_run num_epochs=1 partition_alpha=0.1 lr_gamma=0.5 lr_schedule=step proximal_mu=0.01
    expect 0 'partition_alpha has no effect without partition: dirichlet' fedavg_launch
    [ "$(grep -o 'no effect' said.txt | wc -l)" = 1 ]
}

test_an_unwritable_directory_is_named() {
    tiny_run
    mkdir -m 555 output
    local as_user=()
    [ "$(id -u)" != 0 ] || as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    cp "$BUILD"/fedavg_{worker,status} .
    expect 1 'cannot write in output: Permission denied' "${as_user[@]}" ./fedavg_worker --id 0
    expect 1 'will not do' "${as_user[@]}" ./fedavg_status --check output
}

test_planted_links_are_not_followed() {
    tiny_run num_partitions=1
    fedavg_launch --set num_epochs=1
    echo precious >victim
    for name in log.txt model_combined_1.safetensors model_final.safetensors; do ln -sf "$PWD/victim" output/$name; done
    fedavg_launch
    [ "$(cat victim)" = precious ]
    fedavg_inspect verify output/model_final.safetensors
}

test_init_from_takes_either_format_and_a_new_head() {
    tiny_run
    fedavg_launch
    fedavg_convert output/model_final.safetensors weights.pth
    fedavg_launch --set shared_dir=frozen --set init_from=weights.pth --set freeze_before=7 --set strategy=fedadam
    expect 1 'tensors differ' fedavg_inspect diff weights.pth frozen/model_final.safetensors
    [ "$(awk '$2 == "0" { print $1 }' said.txt | xargs)" = '0.bias 0.weight 1.bias 1.num_batches_tracked 1.running_mean 1.running_var 1.weight' ]
    fedavg_data generate five.tar --pictures 100 --classes 5 --size 8
    expect 0 're-initialised for 5 classes' fedavg_launch --set shared_dir=five --set data_path=five.tar --set init_from=weights.pth
    expect 2 'does not fit custom' fedavg_launch --set shared_dir=x --set init_from=weights.pth --set image_size=12
    damage output/model_final.safetensors
    expect 1 'model_final.safetensors: damaged' fedavg_worker --id 0 --set shared_dir=x --set init_from=output/model_final.safetensors
}

test_stopping_early_keeps_the_best_model() {
    tiny_run num_epochs=50
    expect 0 'has reached target_accuracy' fedavg_launch --set target_accuracy=0.7
    holds "$(field epoch <output/metrics_final.json) < 50"
    fedavg_inspect diff output/model_{best,final}.safetensors
    fedavg_launch --set target_accuracy=0.7 --set num_epochs=99
    expect 0 'already finished; validation accuracy' fedavg_launch --set target_accuracy=0.7
    expect 0 'within patience' fedavg_launch --set shared_dir=flat --set patience=2 --set learning_rate=0 --set 'layers=[flatten, linear]'
    [ "$(field epoch <flat/metrics_final.json)" = 3 ]
    expect 0 'round: 0' fedavg_inspect show flat/model_best.safetensors
}

test_a_set_without_test_pictures_trains() {
    tiny_run data_path=set
    mkdir set && tar -xf data.tar -C set --exclude 'test_*'
    expect 0 'no test score' fedavg_launch
    grep -q 'the model is set/output/model_final.safetensors' said.txt
    fedavg_inspect verify set/output/model_final.safetensors
    echo '["seg_test", "seg_train", "c", "d"]' >set/classes.pack
    expect 2 "'seg_train' and 'seg_test' may be classes" fedavg_launch --set shared_dir=other
}

test_a_stored_run_of_format_1_opens_and_resumes() {
    cp -r "$ROOT"/tests/fixtures/format_1/. .
    expect 0 'round 1: agrees' fedavg_inspect audit output
    [ "$(fedavg_eval --json output/model_final.safetensors data.tar | field accuracy)" = "$(field accuracy <output/metrics_final.json)" ]
    fedavg_report output -o report.html
    expect 0 'resuming at epoch 3/3' fedavg_launch --set num_epochs=3
    [ ! -e output/rejected ]
    begin_again
    fedavg_launch --set num_epochs=3 --set shared_dir=fresh
    fedavg_inspect diff --tolerance 1e-4 {output,fresh}/model_final.safetensors
}

test_a_stored_run_of_format_2_opens_and_resumes() {
    cp -r "$ROOT"/tests/fixtures/format_2/. "$ROOT"/tests/fixtures/format_1/data.tar .
    expect 0 'round 1: agrees' fedavg_inspect audit output
    expect 0 'resuming at epoch 3/3' fedavg_launch --set num_epochs=3
    grep -q '"robust_statistics": true' output/run.json
    begin_again
    fedavg_launch --set num_epochs=3 --set shared_dir=fresh
    fedavg_inspect diff --tolerance 1e-4 {output,fresh}/model_final.safetensors
}

run_tests
