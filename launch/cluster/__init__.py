"""Running commands in other processes: SLURM jobs, TPU pods and the trials of a sweep."""
