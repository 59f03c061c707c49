# Snakemake loads this by itself, from beside the Snakefile.
cores: all
# One scene's failure does not hold up the others.
keep-going: true
# The same command recovers from anything, SIGKILL included. The workflow takes its own locks,
# which die with their holder.
rerun-incomplete: true
nolock: true
# Settings reach Snakemake as the times of stamp files, which move with the outputs.
rerun-triggers: [mtime]
