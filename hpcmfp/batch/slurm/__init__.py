"""SLURM's commands, cluster profiles, and workers that run as its jobs."""
