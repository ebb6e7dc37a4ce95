#!/usr/bin/env bash
# Slurm, mpirun and torchrun on a real one-node cluster, in a network namespace of its own.
# Run by hand as root, with Debian's slurm-wlm, munge and openmpi-bin, and PyTorch.
[ -n "${INSIDE_NAMESPACE:-}" ] || INSIDE_NAMESPACE=1 exec unshare --net --uts "$0"
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # The resolver takes a host with only 127.0.0.1 to have no IPv4.

start_slurm() {
    command -v slurmctld >/dev/null || skip 'Slurm is not installed'
    export SLURM_CONF=$PWD/slurm.conf
    mkdir state spool
    printf '%s\n' ClusterName=test SlurmctldHost=localhost "AuthInfo=socket=$PWD/munge.socket,cred_expire=10" \
        "StateSaveLocation=$PWD/state" "SlurmdSpoolDir=$PWD/spool" "SlurmctldPidFile=$PWD/control.pid" \
        "SlurmdPidFile=$PWD/node.pid" ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none \
        SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides \
        SchedulerParameters=sched_interval=1 'NodeName=localhost CPUs=8' \
        'PartitionName=all Nodes=localhost Default=YES' >slurm.conf
    mungekey --keyfile=munge.key
    munged --foreground --force "--key-file=$PWD/munge.key" "--socket=$PWD/munge.socket" \
        "--pid-file=$PWD/munge.pid" "--seed-file=$PWD/munge.seed" 2>munge.log &
    eventually test -S munge.socket
    slurmctld -D 2>control.log &
    slurmd -D 2>node.log &
    eventually sh -c 'sinfo | grep -q idle'
}

queue_is_empty() {
    sleep 0.5
    [ -z "$(squeue --noheader)" ]
}

# submit_and_requeue SCRIPT TASK: the task is what follows the job's number.
submit_and_requeue() {
    PICTURES=20000 tiny_run num_partitions=5 num_epochs=30
    fedavg_launch --set shared_dir=calm
    start_slurm
    job=$(sbatch --parsable "$ROOT/examples/cluster/$1")
    eventually test -e output/metrics_1.json
    scontrol requeue "$job$2"
    eventually leader_has_resumed
    eventually queue_is_empty
    same_result output calm
}

leader_has_resumed() {
    sleep 0.5
    grep -q 'worker 0: resuming at round' output/log.txt
}

test_slurm_array() { submit_and_requeue slurm_array.sh _0; }
test_slurm_srun() { submit_and_requeue slurm_srun.sh ''; }

test_slurm_array_of_several_ranks() {
    tiny_run num_partitions=6 give_up_after=20
    fedavg_launch --set shared_dir=calm
    start_slurm
    sbatch --wait --array=0-1 --ntasks=3 --output=%a.log --wrap 'srun fedavg_worker'
    same_result output calm
}

test_torchrun() {
    command -v torchrun >/dev/null || skip 'torchrun is not on PATH'
    tiny_run
    fedavg_launch --set shared_dir=calm
    torchrun --master-addr 127.0.0.1 --nproc-per-node 3 --no-python fedavg_worker
    same_result output calm
}

test_mpirun() {
    command -v mpirun >/dev/null || skip 'Open MPI is not installed'
    tiny_run num_partitions=5
    fedavg_launch --set shared_dir=calm
    sh "$ROOT/examples/cluster/mpirun.sh" --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo
    same_result output calm
}

run_tests
