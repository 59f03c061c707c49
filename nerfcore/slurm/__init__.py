"""Studies on a SLURM cluster. Snakemake schedules; this shapes, watches and recovers its jobs."""
