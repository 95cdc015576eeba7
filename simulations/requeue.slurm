#!/bin/bash
# Runs a script again and again until it finishes:  sbatch requeue.slurm shear_layer.py
# The script calls fs.run, which stops by itself before the time limit, and ends with
# sys.exit(result.exit_status). `touch DIRECTORY/STOP` ends the chain.
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# Load your site's MPI module and activate your Python environment here.
srun --kill-on-bad-exit python "$@"
status=$?
if [ "$status" -eq 75 ]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
