# Grendel: ranks, batch size and its scaling rule, load balancing, and the number of Gaussians.
# For two cores, which the ranks share: one rank has two threads.
title: Grendel, on two cores
output: results/grendel-small
lpips: []
scenes:
  demo: {builtin: still-life, max_features: 2048, max_size: 160}
runs:
  ranks-1: &base {model: splat, preset: quick, steps: 640, batch_size: 4, max_gaussians: 12000}
  ranks-2: &two {<<: *base, strategy: grendel, ranks_per_node: 2}
  unbalanced: {<<: *two, balance_pixels: false, redistribute: false}
  sqrt-1: {<<: *base, batch_size: 1, batch_scaling: sqrt}
  sqrt-8: {<<: *base, batch_size: 8, batch_scaling: sqrt}
  linear-8: {<<: *base, batch_size: 8, batch_scaling: linear}
  none-8: {<<: *base, batch_size: 8, batch_scaling: none}
  cap-2k: {<<: *base, max_gaussians: 2000}
  cap-6k: {<<: *base, max_gaussians: 6000}
columns: [splats, steps_per_second, imbalance]
plots:
  - {x: ranks, y: steps_per_second, runs: [ranks-*], title: Ranks}
  - {x: batch_size, y: psnr, runs: [sqrt-*, linear-*, none-*], title: Batch size and scaling rule}
  - {y: imbalance, runs: [ranks-2, unbalanced], title: Load balancing}
  - {x: splats, y: psnr, runs: [cap-*], title: Number of Gaussians}
