# What each way of skipping samples, and each precision, gains. With a fixed number of rays, every
# run sees the same pixels. For two cores.
title: Field acceleration, on two cores
output: results/fields-small
lpips: []
scenes:
  demo: {builtin: still-life, max_features: 2048, max_size: 96}
runs:
  dense: &dense
    model: hashgrid
    preset: quick
    steps: 1500
    batch_size: 384
    march_steps: 128
    grid_resolution: 32
    hash_log2_size: 15
    sampler: dense
    early_stop: 0
    alpha_threshold: 0
  grid: &grid {<<: *dense, sampler: grid}
  early-stop: &fast {<<: *grid, early_stop: 0.001, alpha_threshold: 0.005}
  proposal: {<<: *dense, sampler: proposal}
  # Short, as many processors have no bf16 arithmetic.
  short-fp32: {<<: *fast, steps: 100}
  short-bf16: {<<: *fast, steps: 100, precision: bf16}
columns: [steps_per_second]
plots:
  - {x: train_seconds, y: psnr}
  - {y: render_fps}
