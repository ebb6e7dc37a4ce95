#!/bin/sh
# mpirun only starts the processes and numbers them; fedavg itself uses no MPI.
# From the folder that holds config.yml: sh mpirun.sh --hostfile hosts
exec mpirun -np 5 "$@" fedavg_worker
