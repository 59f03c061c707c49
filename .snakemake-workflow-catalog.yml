usage:
  mandatory-flags:
    desc: Install nerfcore first, with pip or from workflow/envs/nerfcore.yaml, and name your study.
    flags: --configfile config/demo.yaml
  # Snakemake deploys nothing: planning a study needs nerfcore, so it is installed beforehand.
  software-stack-deployment:
    conda: false
    singularity: false
    singularity+conda: false
  report: true
