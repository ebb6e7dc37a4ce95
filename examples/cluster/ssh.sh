#!/bin/sh
# One worker on each host, numbered in the order given. Run it again after any crash.
# From the shared folder that holds config.yml: sh ssh.sh HOST...
id=0 started='' status=0
for host in "$@"; do
    ssh -n "$host" "cd '$PWD' && fedavg_worker --id $id" &
    id=$((id + 1)) started="$started $!"
done
for process in $started; do
    wait "$process" || status=1
done
exit $status
