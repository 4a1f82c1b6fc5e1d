#!/bin/bash
# A job of two ranks that compiles once, and is warm from then on.
#
#   sbatch examples/slurm.sbatch python lab/workloads/ranks.py
#
# Add your partition, GPUs and nodes. For replicas that do not talk to each other, give
# `--member none`: then one of them compiles for all.
#SBATCH --job-name=warmstart
#SBATCH --ntasks=2
set -euo pipefail

export WARMSTART_STORE=${WARMSTART_STORE:-$HOME/.cache/warmstart} # all nodes must reach it
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)) WORLD_SIZE=$SLURM_NTASKS

# warmstart goes inside srun, so that there is one for each rank, on its node.
srun --kill-on-bad-exit warmstart run -- sh -c 'RANK=$SLURM_PROCID exec "$@"' sh "$@"
