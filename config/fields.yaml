# What each way of skipping samples, and each precision, gains. With a fixed number of rays, every
# run sees the same pixels. For one GPU a run.
title: Field acceleration
output: results/fields
downloads: results/downloads
scenes:
  garden:
    url: https://storage.googleapis.com/gresearch/refraw360/360_v2.zip
    path: garden
    protocol: mipnerf360
runs:
  dense: &dense
    {model: hashgrid, preset: paper, batch_size: 4096, sampler: dense, early_stop: 0, alpha_threshold: 0}
  grid: &grid {<<: *dense, sampler: grid}
  early-stop: &fast {<<: *grid, early_stop: 0.0001, alpha_threshold: 0.001}
  proposal: {<<: *dense, sampler: proposal}
  bf16: {<<: *fast, precision: bf16}
  fp16: {<<: *fast, precision: fp16}
columns: [steps_per_second]
plots:
  - {x: train_seconds, y: psnr}
  - {y: render_fps}
