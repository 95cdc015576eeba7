#!/bin/bash
# A script on GPU nodes, with a rank for each GPU:  sbatch gpu.slurm vortex.py
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00

# Load your site's MPI module, CUDA-aware if there is one, and activate an environment that has
# fluidshard's cuda12 or cuda13 extra. A script that says parallel=fs.ShardMap() needs no MPI.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" python "$@"
