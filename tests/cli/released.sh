#!/usr/bin/env bash
# Holds this build against the released commit, whose build FEDAVG_RELEASED names. `.ci/run released`
# makes that build and runs this.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"
RELEASED=$(realpath -e "${FEDAVG_RELEASED:?}") || exit

# Runs both builds with these options, and compares the printed scores and the final tensors.
both_agree() {
    rm -rf old new
    "$RELEASED/fedavg_launch" "$@" --set shared_dir=old >old.txt
    fedavg_launch "$@" --set shared_dir=new >new.txt
    diff old.txt new.txt
    for model in old/model_*final.safetensors; do fedavg_inspect diff "$model" "new/${model#old/}"; done
}

test_every_example_gives_the_released_bits() {
    fedavg_data generate data.tar --pictures 1000 --classes 10 --size 32
    fedavg_data generate many.tar --pictures 5000 --classes 10 --size 8
    fedavg_launch --set data_path=data.tar --set shared_dir=start --set model_name=Resnet18 \
        --set num_epochs=1 --set num_partitions=1
    for example in "$ROOT"/examples/*.yml "$ROOT/config.yml.example"; do
        local options=(--set num_epochs=2 --set batch_size=16)
        case ${example##*/} in
        own_data.yml) continue ;; # It has a test of its own.
        dp_sgd.yml) continue ;; # The release has no privacy.
        asynchronous.yml | compressed.yml | thousand_clients.yml) continue ;; # Nor these.
        fast.yml | fedbn.yml | fedper.yml) continue ;; # The release has no Muon, and no local tensors.
        comparison.yml) options+=(--set data_path=many.tar --processes 2) ;;
        niid_bench.yml) options+=(--set num_epochs=20) ;;
        many_clients.yml) options+=(--set data_path=many.tar --set num_epochs=6 --processes 2) ;;
        groups.yml) options+=(--set num_epochs=7) ;;
        finetune_resnet18.yml) options+=(--set init_from=start/model_final.safetensors --set local_steps=7) ;;
        esac
        echo "${example##*/}"
        grep -v '^precision:' "$example" >example.yml # The release has only float32.
        both_agree -c example.yml --set data_path=data.tar "${options[@]}"
    done
}

test_what_no_example_sets_gives_the_released_bits() {
    # The second convolution has taps that only meet padding.
    local layers='layers=[conv: {channels: 8, kernel: 8}, batch_norm, relu, conv: {channels: 8, padding: 1},
        flatten, linear: {features: 24}, relu, linear]'
    while read -ra settings; do
        echo "${settings[*]}"
        tiny_run "$layers" num_epochs=5 "${settings[@]}"
        both_agree
    done <<'END'
strategy=fedadam optimizer_state=reset
strategy=fedyogi weighting=equal partition=dirichlet
strategy=fedprox weight_decay=0.01
strategy=scaffold optimizer=sgd momentum=0.5 client_fraction=0.67 local_steps=3
optimizer=sgd momentum=0.9 nesterov=true weight_decay=5e-4 lr_schedule=one_cycle label_smoothing=0.1 augment=[crop,flip] crop_padding=2 local_steps=4
auto_freeze=true
auto_freeze=true exchange=gradients
patience=1 freeze_before=2
target_accuracy=0.5 validate_every=4
topology=ring resync_every=3 resync=low_rank weight_decay=0.01 freeze_before=2
exchange=gradients topology=groups groups_after_step=3 resync_every=4 resync=low_rank compression=powersgd
END
}

# Starts the released worker, as start() does ours.
start_released() {
    PATH=$RELEASED:$PATH start "$@"
}

test_released_workers_and_ours_share_a_run() {
    while read -ra settings; do
        tiny_run "${settings[@]}"
        rm -rf calm output
        for id in 0 1 2; do start_released $id --set shared_dir=calm; done
        finish 0 1 2
        for leader in start start_released; do
            rm -rf output
            $leader 0
            start_released 1
            start 2
            finish 0 1 2
            same_result output calm
            [ ! -e output/rejected ]
            "$RELEASED/fedavg_inspect" audit output
        done
    done <<'END'
seed=0
strategy=scaffold optimizer=sgd
exchange=gradients topology=groups resync_every=4 resync=low_rank compression=powersgd
END
}

test_sites_with_their_own_data_give_the_released_bits() {
    for id in 0 1 2; do fedavg_data generate $id.tar --pictures 60 --classes $((id + 2)) --size 32 --seed $id; done
    local options=(-c "$ROOT/examples/own_data.yml" --set num_epochs=2)
    for starter in start start_released; do
        for id in 0 1 2; do $starter $id "${options[@]}" --set data_path=$id.tar --set shared_dir=$starter; done
        finish 0 1 2
    done
    same_result start start_released
}

test_a_run_of_sites_keeps_the_leaders_pictures_and_says_so() {
    tiny_run partition=own num_partitions=2
    for id in 0 1; do start_released $id --set num_epochs=2; done
    finish 0 1
    start 0
    start_released 1
    finish 0 1
    grep -q "scored on the leader's pictures alone" 0.log
    expect 0 "scored on its leader's pictures only" fedavg_report output
    for id in 0 1; do start $id --set shared_dir=new; done
    finish 0 1
    same_result output new
    expect 1 'upgrade fedavg' "$RELEASED/fedavg_worker" --id 0 --set shared_dir=new
}

test_a_branch_of_a_released_run_gives_its_bits() {
    tiny_run num_epochs=4 strategy=median
    "$RELEASED/fedavg_launch"
    fedavg_launch --set shared_dir=branch --set branch_from=output/model_combined_2.safetensors
    same_result output branch
    expect 1 'upgrade fedavg' "$RELEASED/fedavg_worker" --id 0 --set shared_dir=branch
}

test_released_programs_refuse_a_compressed_asynchronous_or_summed_run() {
    tiny_run
    for setting in compression=int8 async_buffer=2 partial_sums=true; do
        rm -rf output
        fedavg_launch --set $setting
        expect 1 'upgrade fedavg' "$RELEASED/fedavg_worker" --id 0
        expect 1 'upgrade fedavg' "$RELEASED/fedavg_inspect" audit output
    done
}

test_each_continues_a_run_of_the_other() {
    tiny_run num_epochs=6 strategy=fedadam
    "$RELEASED/fedavg_launch" --set shared_dir=calm
    "$RELEASED/fedavg_launch" --set num_epochs=2
    fedavg_launch --set num_epochs=4
    "$RELEASED/fedavg_launch"
    same_result output calm
}

test_a_corrected_rule_is_for_new_runs_only() {
    for settings in strategy=median 'strategy=trimmed_mean trim_fraction=0.34' 'strategy=scaffold optimizer=sgd min_workers=2'; do
        rm -rf calm output new
        read -ra words <<<"$settings"
        tiny_run num_epochs=4 "${words[@]}"
        "$RELEASED/fedavg_launch" --set shared_dir=calm
        "$RELEASED/fedavg_launch" --set num_epochs=2
        fedavg_inspect audit output
        expect 0 'keeps its faulty rule' fedavg_launch
        same_result output calm
        "$RELEASED/fedavg_inspect" audit output
        fedavg_launch --set shared_dir=new
        expect 1 'upgrade fedavg' "$RELEASED/fedavg_worker" --id 0 --set shared_dir=new
    done
}

SHARING=(num_partitions=2)

# Writes a picture of noise under each name, in set/.
pictures() {
    [ -n "${FEDAVG_PYTHON:-}" ] || skip 'FEDAVG_PYTHON names no Python with Pillow'
    rm -rf set calm run
    tiny_run data_path=set shared_dir=run num_epochs=4 "${SHARING[@]}"
    "$FEDAVG_PYTHON" - "$@" <<'END'
import os, random, sys
from PIL import Image
for name in sys.argv[1:]:
    os.makedirs(os.path.dirname(f"set/{name}"), exist_ok=True)
    Image.frombytes("RGB", (11, 9), random.Random(name).randbytes(297)).save(f"set/{name}")
END
    "$RELEASED/fedavg_launch" --set num_epochs=2
}

goes_on_as_released() {
    "$RELEASED/fedavg_launch" --set shared_dir=calm >calm.txt
    expect 0 "$1" fedavg_launch
    same_result run calm
    [ "$(field loss <run/metrics_final.json)" = "$(field loss <calm/metrics_final.json)" ]
}

test_a_run_keeps_the_pictures_and_labels_that_the_release_gave_it() {
    pictures {train,val,test}/{cat,dog}/{1..6}.{jpg,png} train/cat/7.tif
    goes_on_as_released 'did not use such files'
    fedavg_launch --set shared_dir=new
    expect 2 "differ from this run's" "$RELEASED/fedavg_worker" --id 0 --set shared_dir=new
    pictures {train,test}/class_{1,2}_{1..6}.png
    goes_on_as_released 'A new run would be told'
    pictures pets/{cat,dog}_{on_a_mat,{1..6}}.png
    goes_on_as_released 'keeps its classes (cat, dog)'
    pictures {cat,dog}_{black,white}_{1..3}.png cat_grey_1.png
    goes_on_as_released 'A new run would have: cat_black'
    SHARING=(num_partitions=1 partition=own)
    pictures {train,val,test}/{cat,dog}/{1..6}.png
    goes_on_as_released 'did not use such files'
}

test_a_run_on_a_set_that_the_release_misread_stops() {
    pictures images/P{1..4}_{1..3}.png
    { echo file,label && printf '%s\n' P{1,2}_{1..3}.png,a P{3,4}_{1..3}.png,b; } >set/labels.csv
    expect 2 "took the classes to be P1, P2, P3, P4, but by the column 'label' of labels.csv they are a, b" fedavg_launch
    pictures {input,output,power}/{1..6}.png
    expect 2 'they are input, output, power; set another shared_dir' fedavg_launch
}

test_a_model_and_a_run_with_spaces_in_their_class_list_go_on() {
    tiny_run data_path=set shared_dir=run num_epochs=4
    mkdir set && tar -xf data.tar -C set
    echo '["a ", " b", "c", "d"]' >set/classes.pack
    "$RELEASED/fedavg_launch" --set num_epochs=2
    goes_on_as_released resuming
    fedavg_eval run/model_final.safetensors set
}

# With a buffer that the release takes for a parameter, tied weights, and a pickled optimizer.
python_site() {
    PYTHONPATH=$1/python FEDAVG_LIBRARY=$2/src/library/libfedavg.so "$FEDAVG_PYTHON" - "$3" "$4" <<'END'
import sys, fedavg, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
model[1].weight = model[0].weight
model.register_buffer("seen", torch.zeros(1))
optimizer = torch.optim.Adam(model.parameters())
settings = {"shared_dir": sys.argv[1], "num_epochs": sys.argv[2], "num_partitions": 1, "strategy": "fedadam"}
with fedavg.Worker(model, None, id=0, optimizer=optimizer, settings=settings) as worker:
    for _ in worker.rounds(samples=1):
        model(torch.ones(3)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        model.seen += 1
END
}

test_a_python_run_of_the_release_goes_on_under_its_old_rule() {
    [ -n "${FEDAVG_PYTHON:-}" ] || skip 'FEDAVG_PYTHON names no Python with PyTorch'
    python_site "$RELEASED/.." "$RELEASED" calm 4
    python_site "$RELEASED/.." "$RELEASED" output 2
    python_site "$ROOT" "$BUILD" output 4
    grep -q 'keeps that faulty rule' output/log.txt
    fedavg_inspect diff {calm,output}/model_final.safetensors
    fedavg_inspect audit output
}

run_tests
