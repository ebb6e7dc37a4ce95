#!/usr/bin/env bash
# Runs that start from weights: how they prepare their images, and what stays frozen.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

PREPARATION=(--set 'normalize_mean=[0.1, 0.2, 0.3]' --set normalize_std=0.125 --set image_size=6
    --set 'pixel_range=[40, 200]' --set fit=pad)

# BMP files of 4 by 2 pixels: a pack's images are prepared already.
write_images() {
    local i
    mkdir -p images/{train,test}/{0,1}
    for i in {100..199}; do
        printf 'BMN\0\0\0\0\0\0\0006\0\0\0(\0\0\0\4\0\0\0\2\0\0\0\1\0\30\0%b%s' "$(printf '\\0%.0s' {1..24})" \
            "$(sha256sum <<<"$i" | cut -c1-24)" >"images/$( ((i < 180)) && echo train || echo test)/$((i % 2))/$i.bmp"
    done
}

# Leaves a config that has no key of the preparation.
train_first() {
    write_images
    tiny_run num_epochs=1 num_partitions=1 layers='[flatten, linear]' data_path=images
    sed -i /^image_size/d config.yml
    fedavg_launch --set shared_dir=first "$@"
}

preparation_of() {
    tr -d ' \n' <"$1/run.json" | grep -oE '"(normalize_mean|normalize_std|pixel_range)":\[[^]]*\]|"(image_size|fit)":[^,}]*'
}

# Leaves bare.safetensors, which has the tensors and no metadata.
strip_metadata() {
    local size
    size=$(od -An -N8 -tu8 "$1")
    {
        head -c 8 "$1"
        printf "%-$((size))s" "$(tail -c +9 "$1" | head -c $((size)) | sed -E 's/"__metadata__": ?\{("([^"\\]|\\.)*"|[:, ])*\},?//')"
        tail -c +$((size + 9)) "$1"
    } >bare.safetensors
}

test_unset_keys_follow_the_weights() {
    local key
    train_first "${PREPARATION[@]}"
    fedavg_convert first/model_final.safetensors first.pth
    for key in init_from=first.pth branch_from=first/model_final.safetensors; do
        fedavg_launch --set "$key" --set shared_dir="${key%=*}" --set learning_rate=0 --set num_epochs=2
        [ "$(preparation_of "${key%=*}")" = "$(preparation_of first)" ]
        [ "$(field loss <"${key%=*}/metrics_final.json")" = "$(field loss <first/metrics_final.json)" ]
    done
    [ "$(preparation_of first | wc -l)" = 5 ]
    fedavg_data pack -c config.yml --set init_from=first.pth images inherited.tar
    fedavg_data pack -c config.yml "${PREPARATION[@]}" images given.tar
    cmp inherited.tar given.tar
}

test_a_key_that_is_set_wins_and_a_run_keeps_its_values() {
    train_first "${PREPARATION[@]}"
    set -- --set init_from=first/model_final.safetensors --set image_size=6
    # These are the values with which a run began before keys were inherited.
    expect 0 'pixel_range: [40, 200] (here [])' fedavg_launch "$@" --set shared_dir=output \
        --set normalize_mean=0.5 --set normalize_std=0.5 --set 'pixel_range=[]' --set fit=stretch
    cp -r output spelt_out
    fedavg_launch "$@" --set shared_dir=output --set num_epochs=2
    fedavg_launch "$@" --set shared_dir=spelt_out --set num_epochs=2 \
        --set normalize_mean=0.5 --set normalize_std=0.5 --set 'pixel_range=[]' --set fit=stretch
    same_result output spelt_out
}

test_weights_that_record_nothing_say_so() {
    train_first
    strip_metadata first/model_final.safetensors
    set -- fedavg_worker --id 0 --set init_from=bare.safetensors
    expect 0 'does not say how its images were normalised' "$@"
    "$@" --set num_epochs=2
    expect 2 'expected KEY=TEXT' fedavg_convert --record normalize_std bare.safetensors wrong.safetensors
    fedavg_convert --record normalize_std=0 bare.safetensors wrong.safetensors
    expect 2 'what wrong.safetensors records' "$@" --set init_from=wrong.safetensors --set shared_dir=wrong
}

test_fetched_weights_record_imagenets_normalisation() {
    local remote=mirror/timm/resnet18.a1_in1k/resolve/main/model.safetensors folder
    command -v curl >/dev/null || skip 'curl is not installed'
    train_first
    strip_metadata first/model_final.safetensors
    mkdir -p "${remote%/*}" bin older
    cp bare.safetensors $remote
    ln -s "$BUILD"/fedavg_{convert,inspect} bin
    sed "s/hash=80c49.*/hash=$(sha256sum <$remote | cut -c1-64)/" "$BUILD/fedavg_fetch" >bin/fetch
    FEDAVG_MIRROR=file://$PWD/mirror sh bin/fetch -o new resnet18

    # A file that was stored as it came is mended without a download, and its run goes on.
    cp bare.safetensors older/resnet18.safetensors
    set -- fedavg_launch --set init_from=older/resnet18.safetensors
    "$@" --set normalize_mean=0.5 --set normalize_std=0.5
    for folder in new older; do
        expect 0 $folder/resnet18.safetensors sh bin/fetch -o $folder resnet18
        [ "$(ls $folder)" = resnet18.safetensors ]
        fedavg_launch --set init_from=$folder/resnet18.safetensors --set shared_dir=from_$folder
        preparation_of from_$folder | xargs | grep -F 'normalize_mean:[0.485,0.456,0.406] normalize_std:[0.229,0.224,0.225]'
    done
    "$@" --set num_epochs=2
    damage new/resnet18.safetensors
    expect 1 'has another SHA-256' sh bin/fetch -o new resnet18
}

test_frozen_blocks_keep_their_statistics_in_any_scheme() {
    local settings setting arguments
    tiny_run num_epochs=1
    fedavg_launch
    while read -r settings; do
        arguments=(--set init_from=output/model_final.safetensors --set freeze_before=3 --set shared_dir=frozen)
        for setting in $settings; do arguments+=(--set "$setting"); done
        fedavg_launch "${arguments[@]}"
        expect 1 'tensors differ' fedavg_inspect diff {output,frozen}/model_final.safetensors
        [ "$(awk '$2 == "0" { print $1 }' said.txt | xargs)" = '0.bias 0.weight 1.bias 1.num_batches_tracked 1.running_mean 1.running_var 1.weight' ]
        rm -r frozen
    done <<'END'
topology=ring
exchange=gradients
compression=int8
privacy=client privacy_noise=0.5 privacy_clip=0.01 privacy_public=[init_from] private_dir=private
END
}

run_tests
