# shellcheck shell=bash
# What the tests of studies share, in a folder and in a bucket.
ADDRESS=../lungs

take_file() { cat "lungs/$1"; }
plant_file() { cat >"lungs/$1"; }

# write_policy SITE LINE...: a line that is given replaces the usual one.
write_policy() {
    local -A keys=([name]=$1 [address]=$ADDRESS [roster]=../roster.txt [submitters]='[north]' [approve]=auto
        [data]="{chest: {data_path: ../$1.tar, worker_timeout: 1}, knee: {data_path: ../$1.tar}}")
    local line key
    for line in "${@:2}"; do keys[${line%%:*}]=${line#*: }; done
    for key in "${!keys[@]}"; do echo "$key: ${keys[$key]}"; done >"$1/policy.yml"
}

make_consortium() {
    local site
    for site in "$@"; do
        fedavg_site init "$site" --name "$site" >>roster.txt
        fedavg_data generate "$site.tar" --pictures 100 --classes 3 --size 8 --seed "$(wc -l <roster.txt)"
        write_policy "$site"
    done
    printf '%s\n' 'name: baseline' 'data: chest' 'classes: [stripes0, stripes1, stripes2]' 'num_epochs: 2' \
        'image_size: 8' 'model_name: custom' 'batch_size: 20' 'layers: [conv: {channels: 4}, relu, flatten, linear]' >study.yml
}

run_agents() {
    local site agents=()
    for site in "$@"; do
        fedavg_site run "$site" --once >>"$site.log" 2>&1 &
        agents+=($!)
    done
    for site in "${agents[@]}"; do wait "$site"; done
}

# answer_of SITE NUMBER: as north sees it.
answer_of() {
    fedavg_site list north | sed -n "/^Study $2:/,/^Study/s/^  $1  *//p"
}

# shellcheck disable=SC2016
plant_bad_studies() {
    make_consortium north east south
    fedavg_site init stranger --name north >strangers.txt
    sed 1d roster.txt >>strangers.txt
    write_policy stranger 'name: north' 'roster: ../strangers.txt'
    write_policy east 'require: {secure_aggregation: true, min_workers: 3, privacy_epsilon: 4}' \
        'trainers: {noted: [touch, ../started]}'
    local number=0 reasons=() own
    local sound='"secure_aggregation": "true", "privacy": "example", "privacy_epsilon": "1", "classes": ["a", "b"]'
    # plant REASON [SETTINGS [MEMBERS [SITE]]]
    plant() {
        reasons[++number]=$1
        "$BUILD/tests/plant_study" "${4:-north}" $number \
            "{${3:-\"title\": \"s$number\", \"data\": \"chest\"}, \"settings\": {${2:-$sound}}}"
    }
    # recast REASON SED: the first study again, edited.
    recast() {
        reasons[++number]=$1
        take_file queue/1.json | sed -E "$2" | plant_file queue/$number.json
    }
    plant 'over budget' "${sound/\"1\"/\"4.5\"}"
    recast 'is not signed' 's/"signature"/"other"/'
    recast 'copied from another place' ''
    plant 'has been altered'
    take_file queue/$number.json >whole
    sed 's/"body": "/&00/' whole | plant_file queue/$number.json
    recast 'json' '3q'
    plant 'south may not submit' '' '' south
    plant 'not signed by a member' '' '' stranger
    plant 'requires secure_aggregation' "${sound/true/false}"
    plant 'requires encrypt' "$sound"', "encrypt": "no"'
    plant 'requires privacy' '"secure_aggregation": "true", "classes": ["a", "b"]'
    plant 'requires privacy, with a privacy_epsilon' "${sound/epsilon/noise}"
    plant 'privacy_delta of at most' "$sound"', "privacy_delta": "0.1"'
    plant 'its own scores to stay protected' "$sound"', "privacy_public": ["scores"]'
    plant 'not as submit writes them' "$sound"', "client_fraction": 0.8333333333333334'
    plant 'cannot set partition' "$sound"', "partition": "iid"'
    plant 'another num_partitions' "$sound"', "num_partitions": "4"'
    for own in data_path logging_path shared_dir private_dir roster model_path init_from branch_from; do
        plant "cannot name a path at a site, as $own" "$sound, \"$own\": \"../north.tar\""
    done
    for own in threads label_column privacy_total data_name run_name; do plant "cannot set $own" "$sound, \"$own\": \"9\""; done
    plant 'cannot be the name of its folder' '' '"title": "../east", "data": "chest"'
    plant 'cannot be the name of its folder' '' '"title": "$(touch started)", "data": "chest"'
    plant 'has no data' '' '"title": "a", "data": "../north.tar"'
    plant 'has no trainer' '' '"title": "a", "data": "chest", "trainer": "touch started"'
    plant 'has no trainer' '' '"title": "a", "data": "chest", "trainer": ["touch", "started"]'
    plant 'its model_path is missing' '' '"title": "a", "data": "chest", "files": {"model_path": "../north.tar"}'

    run_agents east
    fedavg_site list north >list.txt
    for number in "${!reasons[@]}"; do
        grep "study ${number}[,:]" east.log | grep -q "declined: .*${reasons[number]}" ||
            { echo "study $number was not declined for: ${reasons[number]}" && return 1; }
    done
    # North is not in the stranger's roster, but the answer is for east's.
    [ "$(grep -c '^  east  *declined: ' list.txt)" = "$number" ]
    [ -z "$(find . -name started -o -name worker.yml)" ]
}
