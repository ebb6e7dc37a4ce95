# shellcheck shell=bash
# What the command-line tests share. A test is a function named test_*; it runs in a folder of its
# own, and fails at the first command that does. run_tests reports in TAP.
set -u
shopt -s inherit_errexit
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
BUILD=$(realpath -e "${FEDAVG_BUILD:-$ROOT/build}") || exit
PATH=$BUILD:$PATH
workers=()
export FEDAVG_MIRROR=file:///nonexistent
unset FEDAVG_ID SLURM_ARRAY_TASK_ID SLURM_PROCID OMPI_COMM_WORLD_RANK PMI_RANK PMIX_RANK JOB_COMPLETION_INDEX
unset PBS_ARRAY_INDEX PBS_ARRAYID LSB_JOBINDEX SGE_TASK_ID RANK WORLD_SIZE LOCAL_WORLD_SIZE

# Writes config.yml for a run that takes a moment. Arguments are KEY=VALUE.
tiny_run() {
    local -A keys=([data_path]=data.tar [num_partitions]=3 [num_epochs]=3 [batch_size]=16
        [learning_rate]=0.01 [image_size]=8 [validation_fraction]=0.1 [model_name]=custom
        [layers]='[conv: {channels: 8, padding: 1}, batch_norm, relu, max_pool, flatten,
            dropout: {p: 0.1}, linear: {features: 24}, relu, linear]')
    local setting key
    for setting in "$@"; do keys[${setting%%=*}]=${setting#*=}; done
    [ "${keys[partition]:-}" != own ] || : "${keys[classes]:=[stripes0, stripes1, stripes2, stripes3]}"
    for key in "${!keys[@]}"; do echo "$key: ${keys[$key]}"; done >config.yml
    [ -e data.tar ] || fedavg_data generate data.tar --pictures "${PICTURES:-400}" --classes 4 --size 8
}

# Wide enough for every method of convolution to multiply in 16 bits.
# shellcheck disable=SC2034
WIDE_LAYERS='[conv: {channels: 16, padding: 1}, batch_norm, relu, conv: {channels: 32, padding: 1},
    relu, max_pool, conv: {channels: 16, kernel: 2}, relu, flatten, linear]'

# Starts a worker in the background; its process is ${workers[ID]}, and its output ID.log.
start() {
    fedavg_worker --id "$@" >>"$1.log" 2>&1 &
    workers[$1]=$!
}

# Makes 0.tar to 2.tar for partition: own. They differ in size, and the first lacks a class.
make_sites() {
    local id
    for id in 0 1 2; do
        fedavg_data generate $id.tar --pictures $((100 + 100 * id)) --classes $((id > 0 ? 4 : 3)) --size 8 --seed $id
    done
}

start_sites() {
    local id
    for id in 0 1 2; do start $id --set data_path=$id.tar "$@"; done
}

train_sites() {
    start_sites "$@"
    finish 0 1 2
}

# events TYPE LOG...: prints those events, and fails if there are none. The worker needs --events.
events() {
    grep -h "^{\"event\": \"$1\"" "${@:2}"
}

finish() {
    local id
    for id in "$@"; do wait "${workers[$id]}"; done
}

# The background process ends with status 1, and so by no signal.
fails() {
    local status=0
    wait "$1" || status=$?
    [ $status = 1 ]
}

# Lets the workers run in slices until the command succeeds, and leaves them paused. So however
# fast they are, they cannot finish before a test has had its turn.
pause_when() {
    local tries=0
    until signal_all STOP && "$@" 2>/dev/null; do
        ((tries++ < 30000)) || { echo "never came true: $*" && return 1; }
        resume
        sleep 0.002
    done
}

# One that trains alone may have finished.
signal_all() {
    kill "-$1" "${workers[@]}" 2>/dev/null || true
}

resume() {
    signal_all CONT
}

crash() {
    kill -KILL "${workers[$1]}" 2>/dev/null || true
    wait "${workers[$1]}" 2>/dev/null || true
}

eventually() {
    local tries=0
    until "$@" 2>/dev/null; do
        ((tries++ < 6000)) || { echo "never came true: $*" && return 1; }
        sleep 0.01
    done
}

# expect STATUS WORDS COMMAND...: the command exits so, and says that.
expect() {
    local wanted=$1 words=$2 status=0
    shift 2
    timeout 300 "$@" >said.txt 2>&1 || status=$?
    if [ "$status" != "$wanted" ] || ! grep -qF -- "$words" said.txt; then
        echo "wanted status $wanted and '$words' from '$*', but got $status:" && cat said.txt
        return 1
    fi
}

# Runs a command, and prints how many entries of directories its processes read.
entries_read() {
    rm -f entries.txt
    ENTRIES_READ=$PWD/entries.txt LD_PRELOAD=$BUILD/tests/libentry_counter.so "$@" >counted.log 2>&1
    awk '{ sum += $1 } END { print sum }' entries.txt
}

# Makes fresh/, where the stored run in output/ starts from nothing, with the split that it had.
begin_again() {
    mkdir -p fresh/state
    cp output/run.json fresh
    cp output/state/data.json fresh/state
}

same_result() {
    fedavg_inspect diff "$1/model_final.safetensors" "$2/model_final.safetensors" >diff.log
}

# The first value of a key in JSON on standard input.
field() {
    grep -o "\"$1\": [^,}]*" | sed -n '1s/^[^:]*: //p'
}

holds() {
    awk "BEGIN { exit !($1) }" || { echo "false: $1" && return 1; }
}

damage() {
    printf XXXX | dd of="$1" bs=1 seek=$(($(stat -c %s "$1") - 8)) conv=notrunc status=none
}

skip() {
    echo "$*" >"$SCRATCH/skipped"
    exit 0
}

end_workers() {
    local pid
    for pid in $(jobs -p); do kill -KILL "$pid" 2>/dev/null || true; done
}

run_tests() {
    local name number=0 failures=0 status
    for name in $(compgen -A function "test_${ONLY:-}"); do
        SCRATCH=$(mktemp -d) && chmod 755 "$SCRATCH"
        (
            set -eE
            trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
            trap end_workers EXIT
            cd "$SCRATCH"
            export XDG_STATE_HOME=$SCRATCH/xdg
            "$name"
        ) >"$SCRATCH/test.out" 2>&1 </dev/null
        status=$? number=$((number + 1))
        if [ -e "$SCRATCH/skipped" ]; then
            echo "ok $number - $name # SKIP $(cat "$SCRATCH/skipped")"
        elif [ $status = 0 ]; then
            echo "ok $number - $name"
            sed -n 's/^measured/# &/p' "$SCRATCH/test.out"
        else
            failures=$((failures + 1))
            echo "not ok $number - $name"
            tail -n 15 "$SCRATCH"/*.log "$SCRATCH/test.out" 2>/dev/null | sed 's/^/# /' >&2
        fi
        rm -rf "$SCRATCH"
    done
    echo "1..$number"
    [ $failures = 0 ] && [ $number -gt 0 ]
}
