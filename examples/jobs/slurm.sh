#!/bin/bash
# One torchrun per node. Submit from the checkout, in an environment that has fastshard:
#   sbatch examples/jobs/slurm.sh SHARDS CHECKPOINT
# A job that is requeued, or submitted again on any number of nodes, goes on from the checkpoint.
#SBATCH --job-name=despeckle
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=01:00:00
#SBATCH --requeue
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Since Slurm 22.05 srun does not always inherit --cpus-per-task from the job.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
  torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${RANKS_PER_NODE:-gpu}" \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
  examples/resume.py --shards "$1" --checkpoint "$2"
