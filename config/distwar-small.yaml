# DISTWAR's ways of adding up gradients, on a small GPU. On two cores, set NERFCORE_CUDA_EMULATOR=1:
# the scores then show that all ways agree, and the times say nothing of a GPU.
title: Gradient accumulation, small
output: results/distwar-small
lpips: []
scenes:
  demo: {builtin: still-life, max_features: 2048, max_size: 48}
runs:
  atomic: &base
    {model: splat, preset: quick, device: cuda, steps: 20, max_gaussians: 500, gradient_accumulation: atomic}
  serialized-0: {<<: *base, gradient_accumulation: serialized, balancing_threshold: 0}
  serialized-16: {<<: *base, gradient_accumulation: serialized, balancing_threshold: 16}
  butterfly-0: {<<: *base, gradient_accumulation: butterfly, balancing_threshold: 0}
  butterfly-16: {<<: *base, gradient_accumulation: butterfly, balancing_threshold: 16}
  bucketed: {<<: *base, gradient_accumulation: bucketed}
columns: [backward_seconds]
plots:
  - {y: backward_seconds}
  - {x: balancing_threshold, y: backward_seconds, runs: [serialized-*, butterfly-*]}
