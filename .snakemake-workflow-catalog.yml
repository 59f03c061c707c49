usage:
  mandatory-flags:
    desc: Run Snakemake from the environment of workflow/envs/nerfcore.yaml, and name your study.
    flags: --configfile config/demo.yaml
  software-stack-deployment:
    conda: true
    singularity: false
    singularity+conda: false
  report: true
