#!/usr/bin/env bash
# The tools around a run, the library, and the manual.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

test_average_repeats_the_leader_and_guards_its_files() {
    tiny_run partition=sizes 'partition_sizes=[1, 2, 3]'
    fedavg_launch
    local updates=(output/model_?_2.safetensors)
    fedavg_average -o mean.pth "${updates[@]}"
    fedavg_inspect diff mean.pth output/model_final.safetensors
    fedavg_average --weights 0,2,0 -o second.safetensors "${updates[@]}"
    fedavg_inspect diff second.safetensors "${updates[1]}"
    expect 2 'is an input too' fedavg_average -o ./second.safetensors second.safetensors mean.pth
    expect 2 'needs 3 numbers' fedavg_average --weights 1,2 -o x.safetensors "${updates[@]}"
    expect 2 'needs --method trimmed_mean' fedavg_average --method MEAN --trim 0.1 -o x.safetensors mean.pth
    cp "${updates[1]}" bad.safetensors && damage bad.safetensors
    for how in '-o x.safetensors' '-o x.safetensors.pth' '-o x.safetensors --weights 1,0'; do
        read -ra options <<<"$how"
        expect 1 'bad.safetensors: damaged' fedavg_average "${options[@]}" "${updates[0]}" bad.safetensors
    done
    expect 1 'bad.safetensors: damaged' fedavg_average -o x.safetensors --method median "${updates[@]}" bad.safetensors
    sed 's/"0.bias"/"0.bigs"/' "${updates[1]}" >renamed.safetensors
    expect 1 'renamed.safetensors: damaged' fedavg_average -o x.safetensors "${updates[0]}" renamed.safetensors
    expect 1 '0.bias is missing' fedavg_average -o x.safetensors mean.pth output/state/worker_0_2.safetensors
    [ -z "$(find . -name 'x.safetensors*')" ]
    fedavg_average --partial -o x.safetensors mean.pth output/state/worker_0_2.safetensors
    expect 0 'exp_avg.0.bias' fedavg_inspect show x.safetensors
}

test_a_shard_is_not_written_over() {
    cp "$ROOT/tests/fixtures/format_1/output/model_final.safetensors" part.safetensors
    echo '{"weight_map": {"0.weight": "part.safetensors"}}' >index.json
    expect 2 'is an input too' fedavg_convert index.json part.safetensors
    expect 2 'is an input too' fedavg_average -o ./part.safetensors index.json
}

test_inspect_and_eval_agree_with_the_run() {
    tiny_run
    fedavg_launch
    expect 1 'name a checkpoint in it' fedavg_eval output data.tar
    expect 1 'name a checkpoint in it' fedavg_inspect show output
    fedavg_eval --json output/model_final.safetensors data.tar >scores.json
    for key in loss accuracy f1; do [ "$(field $key <scores.json)" = "$(field $key <output/metrics_final.json)" ]; done
    expect 0 'all zero' fedavg_inspect show output/model_init.safetensors
    damage output/model_1_2.safetensors
    expect 1 'model_1_2.safetensors: damaged' fedavg_inspect verify output/model_?_2.safetensors
    [ "$(grep -c ': ok' said.txt)" = 2 ]
    expect 1 'round 2: fault' fedavg_inspect audit output
}

test_the_report_keeps_names_as_text() {
    tiny_run data_path=set
    mkdir set && tar -xf data.tar -C set
    echo '["<script>", "b", "c", "d\u001b[31m"]' >set/classes.pack
    fedavg_launch --set 'shared_dir==<b>'
    fedavg_launch --set shared_dir=alone --set exchange=none
    fedavg_report '=<b>' alone -o report.html --csv report.csv
    grep '<script>\|<b>\|src=\|href=' report.html && false
    grep -q '&#60;script&#62;' report.html
    grep -q 'Gain over training alone' report.html
    [ "$(grep -c "^\"'=<b>\",training" report.csv)" = 9 ]
    fedavg_report '=<b>' alone --json >report.json
    [ "$(field directory <report.json)" = '"=<b>"' ]
    [ "$(grep -c compute_seconds report.json)" = "$(grep -c ,training, report.csv)" ]
    expect 2 "named like a run's own file" fedavg_report alone -o alone/model_0_final.safetensors
    expect 2 'named like a picture' fedavg_report alone -o report.png
    expect 2 'name the same file' fedavg_report alone -o both --csv both
    expect 0 'd?[31m' fedavg_data describe set
}

test_data_shows_and_writes_the_partitions() {
    tiny_run partition=classes num_partitions=2
    expect 0 'validation       38' fedavg_data partitions
    [ "$(awk '/^worker/ { for (i = 4; i <= NF; i++) held += $i > 0 } END { print held }' said.txt)" = 4 ]
    expect 0 'sites/site_1.tar: 200 training examples' fedavg_data split sites
    expect 0 '"pictures": 200' fedavg_data split more --json
    expect 2 '--seed does not apply to pack' fedavg_data pack data.tar x.tar --seed 1
    expect 2 '--set seed does not apply here' fedavg_data describe data.tar --set seed=1
    expect 2 'class_from is for picture files' fedavg_data describe data.tar --set class_from=name
    fedavg_data pack sites/site_1.tar small.tar --size 4
    expect 0 'train           200' fedavg_data describe small.tar
}

test_fetch_keeps_nothing_with_the_wrong_hash() {
    command -v curl >/dev/null || skip 'curl is not installed'
    mkdir mirror && echo impostor >mirror/cifar-10-binary.tar.gz
    export FEDAVG_MIRROR=file://$PWD/mirror
    expect 1 'does not have the pinned SHA-256' fedavg_fetch cifar10
    expect 1 'cannot download' fedavg_fetch -o data resnet18
    expect 2 'name one of' fedavg_fetch mnist
    [ -z "$(ls data)" ]
    sed "s/hash=c4a38.*/hash=$(sha256sum <mirror/cifar-10-binary.tar.gz | cut -c1-64)/" "$BUILD/fedavg_fetch" >repinned
    expect 0 data/cifar-10-binary.tar.gz sh repinned cifar10
    cmp {mirror,data}/cifar-10-binary.tar.gz
}

test_bench_reports_its_fields_and_every_example_builds() {
    FEDAVG_KERNELS=blas fedavg_bench --model simplecnn --batch-size 3 --seconds 0 --json >bench.json
    [ "$(field kernels <bench.json)" = '"blas"' ]
    holds "($(field ms_per_step <bench.json) * $(field images_per_second <bench.json) - 3000) ^ 2 < 0.01"
    echo 'optimizer: sgd' >sgd.yml # Adam's two moments of ResNet-18 take over 30 MB.
    peak() { fedavg_bench -c sgd.yml --model resnet18 --batch-size 2 --seconds 0 --json "$@" | field peak_megabytes; }
    holds "$(peak) + 30 < $(peak --optimizer adam)"
    for example in "$ROOT"/examples/*.yml "$ROOT/config.yml.example"; do
        fedavg_bench -c "$example" --batch-size 1 --image-size 16 --score --seconds 0
    done
}

test_precision_is_shared() {
    tiny_run num_epochs=1
    fedavg_launch --set shared_dir=plain
    expect 2 'precision is "float32" there and "mixed" here' fedavg_worker --id 0 --set shared_dir=plain --set precision=mixed
    fedavg_launch --set precision=mixed
    expect 2 'precision is "mixed" there and "float32" here' fedavg_worker --id 0
    fedavg_inspect audit output
    fedavg_eval output/model_final.safetensors data.tar --device cpu --precision mixed --json >eval.json
    [ "$(field loss <eval.json)" = "$(field loss <output/metrics_final.json)" ]
    expect 2 'there is no engine for that' fedavg_eval output/model_final.safetensors data.tar --device abacus
    expect 2 'must be one of: float32 mixed' fedavg_bench --precision half
    expect 0 '"precision": "mixed"' fedavg_bench -c "$ROOT/config.yml.example" --seconds 0 --json
    expect 0 '"precision": "float32"' fedavg_bench -c "$ROOT/config.yml.example" --seconds 0 --json --precision float32
}

test_mirrored_scoring_is_recorded_and_leaves_training_alone() {
    tiny_run num_epochs=1
    fedavg_launch --set shared_dir=plain
    expect 1 0 grep -c score_mirrored plain/model_final.safetensors
    fedavg_launch --set score_mirrored=true
    same_result output plain
    expect 2 'score_mirrored is true there and false here' fedavg_worker --id 0
    [ "$(field loss <output/metrics_final.json)" != "$(field loss <plain/metrics_final.json)" ]
    fedavg_eval output/model_final.safetensors data.tar --json >eval.json
    [ "$(field loss <eval.json)" = "$(field loss <output/metrics_final.json)" ]
}

test_options_and_manual_pages_are_in_step() {
    [ "$(find "$BUILD" -maxdepth 1 -type f -name 'fedavg_*' | wc -l)" = "$(find "$ROOT/man" -name '*.1' | wc -l)" ]
    for program in "$BUILD"/fedavg_*; do
        [ -f "$program" ] || continue
        name=${program##*/}
        expect 0 "$name 1." "$name" --version
        "$name" --help | sed -n 's/^  \(-., \)\?--\([a-z-]*\).*/\2/p' | grep -vx 'help\|version' | sort >in_help
        sed -n 's/^\.It .*Fl -\([a-z-]*\).*/\1/p' "$ROOT/man/$name.1" | sort | diff in_help -
        grep -q '^\.Sh EXAMPLES' "$ROOT/man/$name.1"
    done
}

test_every_event_is_in_the_manual() {
    grep -o '= {"[a-z_]*' "$ROOT/src/base/event.c" | cut -c5- >types
    [ -s types ]
    while read -r type; do grep -q "^\.Cm.* $type\b" "$ROOT/man/fedavg_worker.1"; done <types
}

test_completion_offers_options_and_commands() {
    # shellcheck source=tools/completion.bash
    . "$ROOT/tools/completion.bash"
    COMP_CWORD=1
    _fedavg fedavg_launch --pro
    [ "${COMPREPLY[*]}" = --processes ]
    _fedavg fedavg_inspect au
    [ "${COMPREPLY[*]}" = audit ]
    _fedavg fedavg_bench m --precision
    [ "${COMPREPLY[*]}" = mixed ]
}

test_the_library_exports_its_interface_and_nothing_else() {
    grep -oh 'fedavg_[a-z_]*(' "$ROOT/include/fedavg/fedavg.h" "$ROOT/src/library/package.h" | tr -d '(' | sort -u >declared
    nm -D --defined-only "$BUILD/src/library/libfedavg.so" | awk '$3 !~ /^_/ { print $3 }' | sort | diff declared -
    nm -g --defined-only "$BUILD/src/library/libfedavg.a" | awk 'NF == 3 && $3 !~ /^_/ { print $3 }' | sort | diff declared -
}

test_the_c_example_federates() {
    printf 'shared_dir: output\nnum_partitions: 2\nnum_epochs: 20\nprecision: mixed\nscore_mirrored: true\n' >config.yml
    "$BUILD/tests/line_fit" 1 >1.log &
    expect 0 'y = 3.00 x + 1.00' "$BUILD/tests/line_fit" 0
    grep -q 'precision has no effect without the engine of fedavg_worker' said.txt
    grep -q 'score_mirrored has no effect without' said.txt
    wait $!
}

test_the_c_example_with_steps_takes_part_in_any_scheme() {
    for setting in 'exchange: gradients' 'local_steps: 30' 'strategy: fedprox' 'strategy: scaffold'; do
        rm -rf output
        printf 'shared_dir: output\nnum_partitions: 2\nnum_epochs: 30\noptimizer: sgd\n%s\n' "$setting" >config.yml
        "$BUILD/tests/line_steps" 1 >1.log &
        expect 0 'y = 3.00 x + 1.00' "$BUILD/tests/line_steps" 0
        wait $!
    done
}

run_tests
