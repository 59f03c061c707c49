"""The environment variables by which nerfcore's processes speak to each other."""

# A job of a local Snakemake: it leaves its message for Snakemake to show, and dies with it.
IN_STUDY = "NERFCORE_IN_STUDY"
# A stage of a cluster job: it reports its failure to the batch script.
SUPERVISED = "NERFCORE_SUPERVISED"
# The job holds GPUs, so the CPU will not do.
GPUS_GIVEN = "NERFCORE_GPUS_GIVEN"
# A node's own disk, for copies of the cache's shards.
SCRATCH = "NERFCORE_SCRATCH"
