#!/usr/bin/env bash
# Inside the emulated machine: one NFS server, two clients, and the workers on them.
# shellcheck source=tests/cli/lib.sh
. "$CHECKOUT/tests/cli/lib.sh"
export TMPDIR=/run PATH=$BUILD:/usr/sbin:/usr/bin:/sbin:/bin:$PARTS/sbin:$PARTS/usr/sbin
export LD_LIBRARY_PATH=$PARTS/usr/lib/x86_64-linux-gnu

serve() {
    mkdir -p /mnt/export /run/{rpcbind,etc} /var/lib/nfs/v4recovery
    touch /var/lib/nfs/{etab,rmtab}
    # The host's /etc is read-only and lacks rpcbind's user.
    cp -a /etc/{alternatives,group,ld.so.cache,netconfig,passwd,protocols,services} /run/etc
    mount --bind /run/etc /etc
    echo '_rpc:x:998:998::/:/bin/false' >>/etc/passwd
    echo 'hosts: files' >/etc/nsswitch.conf
    touch /etc/exports
    mount /dev/vda /mnt/export -t ext4
    mount nfsd /proc/fs/nfsd -t nfsd
    ip link set lo up
    rpcbind
    exportfs -i -o rw,sync,fsid=0,no_root_squash,no_subtree_check '192.168.77.0/24:/mnt/export'
    rpc.mountd
    rpc.nfsd --grace-time 10 4
    echo Y >/proc/fs/nfsd/v4_end_grace
}

# The kernel keeps one cache for each network namespace, which makes each a client of its own.
add_client() {
    local server=192.168.77.$((4 * $1 + 1)) client=192.168.77.$((4 * $1 + 2))
    ip netns add "client$1"
    ip link add "link$1" up type veth peer eth0 netns "client$1"
    ip address add "$server/30" dev "link$1"
    printf '%s\n' "address add $client/30 dev eth0" 'link set eth0 up' 'link set lo up' | ip -n "client$1" -batch -
    mkdir -p /mnt/{4.2,3}/"$1"
    nsenter "--net=/run/netns/client$1" unshare --uts sh -c "hostname client$1 &&
        mount.nfs $server:/ /mnt/4.2/$1 -o vers=4.2 && mount.nfs $server:/mnt/export /mnt/3/$1 -o vers=3,nolock"
}

# The longest that either client took, over the last rounds, to act on the other's file.
slowest_hand_over() {
    local round combined
    for round in 9 10; do
        combined=$(stat -c %.3Y "$1/model_combined_$round.safetensors")
        echo "$combined $(stat -c %.3Y "$1"/model_?_$round.safetensors | sort -n | tail -n 1)"
        echo "$(grep "\"round\": $((round + 1))," "$1/workers/1.jsonl" | field started) $combined"
    done | awk '$1 - $2 > most { most = $1 - $2 } END { print most }'
}

federate_over() {
    PICTURES=60 tiny_run num_partitions=2 num_epochs=12 keep_rounds=all threads=1
    fedavg_launch --set shared_dir=local
    join() { start "$2" --set "shared_dir=/mnt/$1/$2/run$1"; }
    join "$1" 1
    join "$1" 0
    for id in 0 1; do
        eventually test -e "/mnt/export/run$1/model_combined_$((3 * id)).safetensors"
        crash $id
        join "$1" $id
    done
    finish 0 1
    same_result local "/mnt/export/run$1"
    local seconds
    seconds=$(slowest_hand_over "/mnt/export/run$1")
    echo "measured: over NFS $1 the slowest hand-over took $seconds s"
    holds "$seconds < ${NFS_MOST_SECONDS:-10}" # Polling for a name would take 28 s.
}

test_nfs_3() { federate_over 3; }
test_nfs_4_2() { federate_over 4.2; }

serve && add_client 0 && add_client 1 && run_tests
sleep 0.3
echo b >/proc/sysrq-trigger
