#!/usr/bin/env bash
# Input beyond each limit of docs/limits.md is refused, quickly and in little memory.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

# capped MEGABYTES STATUS WORDS COMMAND...: as `expect`, within that address space and 30 s of
# processor. An emulator shares the space, so what it takes for itself comes on top.
capped() {
    local bytes=$((($1 + ${EMULATOR_MEGABYTES:-0}) * 1000000)) status=$2 words=$3
    shift 3
    prlimit --as=$bytes fedavg_worker --version >/dev/null 2>&1 || skip 'a sanitizer needs more address space'
    expect "$status" "$words" prlimit --as=$bytes --cpu=30 "$@"
}

refused() {
    capped 700 "$@"
}

repeat() {
    awk -v count="$1" -v text="$2" 'BEGIN { for (i = 0; i < count; i++) printf text, i }'
}

# number BYTES VALUE: little-endian, or big-endian if BYTES is negative.
number() {
    local i
    for ((i = 0; i < ${1#-}; i++)); do
        printf '%b' "\\x$(printf %02x $(($2 >> 8 * ($1 < 0 ? -$1 - 1 - i : i) & 255)))"
    done
}

# Makes standard input the header of x.safetensors.
with_header() {
    cat >header
    number 8 "$(stat -c %s header)" | cat - header >x.safetensors
}

test_safetensors() {
    { echo '{' && head -c 34M /dev/zero; } | with_header
    refused 1 'limit of 32 MiB' fedavg_inspect verify x.safetensors
    { echo '{' && repeat 262145 '"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]},' && echo '"z":0}'; } | with_header
    refused 1 '262144 tensors' fedavg_inspect verify x.safetensors
    echo "{\"a\":{\"dtype\":\"U8\",\"shape\":[$(repeat 16 1,)0],\"data_offsets\":[0,0]}}" | with_header
    refused 1 'more than 16 dimensions' fedavg_inspect verify x.safetensors
    repeat 1000000 '{"%d":' | with_header
    refused 1 'parsing depth' fedavg_inspect verify x.safetensors
    { echo '{"a":[' && repeat 10000000 '[],' && echo '0]}'; } | with_header
    refused 1 'x.safetensors: its header: above the limit of 5000000' fedavg_inspect verify x.safetensors
    echo '{"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}' | with_header
    refused 1 truncated fedavg_convert x.safetensors x.pth
}

# The stamp that fedavg adds would take this header over the limit.
test_no_header_is_written_that_could_not_be_read() {
    { printf '{"__metadata__":{"note":"' && head -c $((2 ** 25 - 40)) /dev/zero | tr '\0' , && printf '"}}'; } | with_header
    fedavg_inspect verify x.safetensors
    refused 1 'limit of 32 MiB' fedavg_convert x.safetensors y.safetensors
    [ ! -e y.safetensors ]
}

test_json() {
    mkdir set
    { echo '[' && repeat 5000000 '{},' && echo '0]'; } >set/classes.pack
    refused 1 'classes.pack: above the limit of 5000000' fedavg_data describe set
    mv set/classes.pack set/run.json
    refused 1 'run.json: above the limit of 5000000' fedavg_status set
    # A sound file must not be called damaged, and so be set aside, for lack of memory.
    { echo '{"a":[' && repeat 1600000 '{},' && echo '0]}'; } >set/run.json
    capped 200 1 'run.json: out of memory' fedavg_status set
}

test_pickle() {
    local start='\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02'
    { printf '%b' "$start" && repeat 5000000 ']'; } >x.pth
    refused 1 operations fedavg_inspect verify x.pth
    # A stride of 0 makes two stored values look like two thousand million.
    printf '%b' "$start" '}U\x01actorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x02tQ' \
        'K\x00J\xff\xff\xff\x7f\x85K\x00\x85tRs.\x80\x02]U\x010a.\x02\0\0\0\0\0\0\0AAAABBBB' >x.pth
    refused 1 'over 64 times more data' fedavg_inspect verify x.pth
}

test_config() {
    repeat 200000 '# %d\n' >config.yml
    refused 2 'larger than the limit' fedavg_worker --id 0
    { printf 'layers: ' && repeat 500000 '['; } >config.yml
    refused 2 'nest' fedavg_worker --id 0
    { printf 'layers: [' && repeat 50000 '&a%d relu,' && echo ']'; } >config.yml
    refused 2 'anchors' fedavg_worker --id 0
    echo 'layers: [&l0 relu' >config.yml
    for level in {1..9}; do
        echo "  , &l$level {residual: {body: [$(repeat 20 "*l$((level - 1)), ")]}}" >>config.yml
    done
    echo '  ]' >>config.yml
    refused 2 '20000' fedavg_worker --id 0
    tiny_run
    refused 2 'at most 10000' fedavg_launch --set num_partitions=10001
    refused 2 'at most 1024' fedavg_launch --set image_size=1025
    refused 2 '256' fedavg_worker --id 0 --set "layers=[$(repeat 300 'relu, ') linear]"
}

test_pictures() {
    mkdir -p set/train
    { printf '\xff\xd8\xff\xc0\0\x0b\x08' && number -2 60000 && number -2 60000 &&
        printf '\x01\x01\x11\0\xff\xda\0\x08\x01\x01\0\0\x3f\0\xff\xd9'; } >set/train/cat_1.jpg
    refused 1 'above the limit of' fedavg_data pack set x.tar
    truncate -s 1025M set/train/cat_1.jpg
    refused 1 'larger than the limit' fedavg_data describe set
    mkdir -p "deep/$(repeat 17 '%d/')"
    refused 1 'more than 16 deep' fedavg_data describe deep
}

test_archives() {
    mkdir set && truncate -s 1T set/data_batch_1.bin
    tar -cSf sparse.tar set
    refused 1 'expands more than 200 times' fedavg_data describe sparse.tar
}

test_gzipped_files() {
    [ -z "${EMULATOR_MEGABYTES:-}" ] || skip 'qemu needs room for two copies of a buffer that grows'
    mkdir set
    head -c 16M /dev/zero | gzip -9 >piece
    for _ in {1..24}; do cat piece; done >set/train-images-idx3-ubyte.gz
    refused 1 'expands beyond the limit' fedavg_data describe set
}

test_tables() {
    mkdir set && printf '\xff\xd8\xff%040d\xff\xd9' 0 >set/a.jpg
    { echo a.jpg,a && repeat 1024 x, && echo x; } >set/labels.csv
    refused 2 'line 2: more than the limit of 1024 columns' fedavg_data describe set
    truncate -s 1T set/labels.csv
    refused 2 'above the limit of 134217728 bytes' fedavg_data describe set
}

test_a_model_or_data_set_too_large_for_memory() {
    tiny_run num_partitions=1
    refused 1 'the model does not fit with batches of 65536' fedavg_worker --id 0 --set batch_size=65536 --set image_size=64
    refused 1 '400 examples of 1024x1024 do not fit' env TMPDIR=nowhere fedavg_worker --id 0 --set batch_size=1 --set image_size=1024 \
        --set 'layers=[max_pool: {kernel: 8}, global_avg_pool, linear]' --set threads=1
}

# Under a cgroup's limit, as in Slurm or a container, Linux grants the memory and kills us later.
test_a_cgroup_limit_counts_as_the_size_of_memory() {
    unshare -rm true 2>/dev/null || skip 'there are no mount namespaces to put a pretended cgroup in'
    grep -q '^0::' /proc/self/cgroup || skip 'there are no cgroups of version 2'
    tiny_run num_partitions=1 model_name=SimpleCNN layers=[] image_size=32 batch_size=4096
    expect 1 'the model does not fit' unshare -rm sh -c \
        'mount -t tmpfs none /sys/fs/cgroup && echo 200000000 >/sys/fs/cgroup/memory.max && fedavg_worker --id 0'
}

test_a_tight_address_space_does_not_hang_openblas() {
    capped 150 0 'ms a step' fedavg_bench --seconds 0 --batch-size 2
}

run_tests
