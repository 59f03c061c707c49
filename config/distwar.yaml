# DISTWAR's ways of adding up gradients, and its threshold. For one GPU a run.
title: Gradient accumulation
output: results/distwar
downloads: results/downloads
scenes:
  garden:
    url: https://storage.googleapis.com/gresearch/refraw360/360_v2.zip
    path: garden
    protocol: mipnerf360
runs:
  atomic: &base {model: splat, preset: paper, device: cuda, steps: 7000, gradient_accumulation: atomic}
  serialized-0: {<<: *base, gradient_accumulation: serialized, balancing_threshold: 0}
  serialized-8: {<<: *base, gradient_accumulation: serialized, balancing_threshold: 8}
  serialized-16: {<<: *base, gradient_accumulation: serialized, balancing_threshold: 16}
  serialized-24: {<<: *base, gradient_accumulation: serialized, balancing_threshold: 24}
  serialized-32: {<<: *base, gradient_accumulation: serialized, balancing_threshold: 32}
  butterfly-0: {<<: *base, gradient_accumulation: butterfly, balancing_threshold: 0}
  butterfly-8: {<<: *base, gradient_accumulation: butterfly, balancing_threshold: 8}
  butterfly-16: {<<: *base, gradient_accumulation: butterfly, balancing_threshold: 16}
  butterfly-24: {<<: *base, gradient_accumulation: butterfly, balancing_threshold: 24}
  butterfly-32: {<<: *base, gradient_accumulation: butterfly, balancing_threshold: 32}
  bucketed: {<<: *base, gradient_accumulation: bucketed}
  auto: {<<: *base, gradient_accumulation: auto}
columns: [backward_seconds]
plots:
  - {y: backward_seconds}
  - {x: balancing_threshold, y: backward_seconds, runs: [serialized-*, butterfly-*]}
