# What DDP pays in synchronisation and segments in fusion, and what drawing rays ahead saves: the
# comparison of an ISPASS 2024 study (doi 10.1109/ISPASS61541.2024.00044). For two cores.
title: DDP against segments, on two cores
output: results/ddp-vs-segments-small
lpips: []
scenes:
  demo: {builtin: still-life, max_features: 2048, max_size: 96}
runs:
  # Each consumes the same samples in all.
  single-pipelined: &base
    {model: hashgrid, preset: quick, steps: 300, target_samples: 16384, march_steps: 192, hash_log2_size: 15, grid_resolution: 32}
  single-synchronous: {<<: *base, input_sampling: synchronous}
  ddp-pipelined: &ddp {<<: *base, strategy: ddp, ranks_per_node: 2}
  ddp-synchronous: {<<: *ddp, input_sampling: synchronous}
  segments-pipelined: &segments {<<: *base, strategy: segments, segments: 2, target_samples: 8192}
  segments-synchronous: {<<: *segments, input_sampling: synchronous}
columns: [input_stall, synchronisation, fusion_seconds, fusion_share]
plots:
  - {y: input_stall}
  - {y: synchronisation}
  - {y: fusion_share}
  - {y: psnr}
