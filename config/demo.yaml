# What `make demo`, or `snakemake` without a config, runs. docs/configuration.md lists every key.
output: results
scenes:
  demo: {builtin: still-life, max_features: 2048}
runs:
  splat: {model: splat, preset: quick}
