#!/bin/bash
# Trains with a rank for each GPU, and goes on in a new slot when the time is up. From the checkout, once it is built:
#   sbatch --partition=gpu scripts/gpu.sbatch scripts/train_cot.lua --out runs/first
# Flags given to sbatch overrule the lines below; keep as many tasks as GPUs. See docs/cluster.md.
#SBATCH --job-name=dlrun-gpu
#SBATCH --nodes=2
#SBATCH --gpus-per-node=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --requeue --open-mode=append --signal=B:USR1@120

# With exec, Slurm's warning reaches dlrun and not this shell. Naming the device makes a missing GPU an error.
PATH=$PWD/build/bin:$PATH exec "${DLRUN:-dlrun}" -np "$SLURM_NTASKS" --device cuda --requeue "$@"
