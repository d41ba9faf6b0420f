#!/bin/bash
# One torchrun per node, started by mpiexec. Submit from the checkout, in an environment that has fastshard:
#   qsub -v SHARDS=/path/to/shards,CHECKPOINT=/path/to/checkpoint.pt examples/jobs/pbs.sh
# A job that is submitted again, on any number of nodes, goes on from the checkpoint.
# On TORQUE, ask for "-l nodes=2:ppn=32:gpus=4" in place of "-l select".
#PBS -N despeckle
#PBS -l select=2:ncpus=32:ngpus=4
#PBS -l place=scatter
#PBS -l walltime=01:00:00
#PBS -V
set -euo pipefail
cd "$PBS_O_WORKDIR"

# The node file lists a host once per chunk or once per processor, depending on the site.
nodes=$(sort -u "$PBS_NODEFILE" | wc -l)
first_node=$(head -n 1 "$PBS_NODEFILE")
job=${PBS_JOBID%%[^0-9]*}

# Leave torchrun unbound: its ranks would all inherit the one core that it was bound to.
case $(mpiexec --version 2>&1) in
  *"Open MPI"* | *OpenRTE*) one_per_node=(--map-by ppr:1:node --bind-to none -x PATH) ;;
  *HYDRA* | *Intel*) one_per_node=(-ppn 1) ;;
  *) one_per_node=(--ppn 1 --cpu-bind none) ;; # Cray PALS
esac

mpiexec -n "$nodes" "${one_per_node[@]}" \
  torchrun --nnodes "$nodes" --nproc-per-node "${RANKS_PER_NODE:-gpu}" \
  --rdzv-backend c10d --rdzv-id "$job" --rdzv-endpoint "$first_node:$((20000 + job % 10000))" \
  examples/resume.py --shards "$SHARDS" --checkpoint "$CHECKPOINT"
