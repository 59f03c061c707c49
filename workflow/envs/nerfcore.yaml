# The environment in which Snakemake and every stage run. pip compiles the kernels.
name: nerfcore
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - cxx-compiler
  - pip
  - pip:
      - --constraint ../../constraints.txt
      - ../..[survey]
