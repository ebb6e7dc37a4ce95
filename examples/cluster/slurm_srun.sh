#!/bin/sh
# One allocation, with a task for each worker. If it is requeued, the run resumes.
# From the folder that holds config.yml: sbatch slurm_srun.sh
#SBATCH --job-name=fedavg
#SBATCH --ntasks=5
#SBATCH --requeue
#SBATCH --open-mode=append
exec srun --kill-on-bad-exit fedavg_worker
