"""All that knows Snakemake's own objects, but for the SLURM executor."""
