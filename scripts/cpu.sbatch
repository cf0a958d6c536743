#!/bin/bash
# Trains on the CPUs of two nodes, and goes on in a new slot when the time is up. From the checkout, once it is built:
#   sbatch scripts/cpu.sbatch scripts/train_cot.lua --out runs/first
# Flags given to sbatch overrule the lines below. See docs/cluster.md.
#SBATCH --job-name=dlrun
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# With exec, Slurm's warning reaches dlrun and not this shell.
PATH=$PWD/build/bin:$PATH exec "${DLRUN:-dlrun}" -np "$SLURM_NTASKS" --device cpu --requeue "$@"
