#!/bin/sh
# One array task for each worker. A task that is pre-empted is requeued, and resumes.
# From the folder that holds config.yml: sbatch slurm_array.sh
#SBATCH --job-name=fedavg
#SBATCH --array=0-4
#SBATCH --requeue
#SBATCH --open-mode=append
exec fedavg_worker
