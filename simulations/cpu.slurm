#!/bin/bash
# A script on CPU nodes, with a rank for every eight cores:  sbatch cpu.slurm vortex.py
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00

# Load your site's MPI module and activate your Python environment here.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" python "$@"
