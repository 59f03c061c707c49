# Snakemake loads this by itself, from beside the Snakefile.
cores: all
# One scene's failure does not hold up the others.
keep-going: true
# The same command recovers from anything, SIGKILL included. The workflow takes its own locks,
# which die with their holder.
rerun-incomplete: true
nolock: true
# Each result's own record decides what reruns, so an upgrade that rewords a command reruns nothing.
rerun-triggers: [mtime]
