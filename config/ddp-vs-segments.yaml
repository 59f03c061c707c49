# What DDP pays in synchronisation and segments in fusion, and what drawing rays ahead saves: the
# comparison of an ISPASS 2024 study (doi 10.1109/ISPASS61541.2024.00044). For 8 GPUs.
title: DDP against segments
output: results/ddp-vs-segments
downloads: results/downloads
scenes:
  rubble:
    url: https://storage.cmusatyalab.org/mega-nerf-data/rubble-pixsfm.tgz
    protocol: meganerf
runs:
  single-pipelined: &base {model: hashgrid, preset: paper, steps: 100000, hash_log2_size: 22}
  single-synchronous: {<<: *base, input_sampling: synchronous}
  ddp-pipelined: &ddp
    {<<: *base, strategy: ddp, nodes: 2, ranks_per_node: 4, target_samples: 2097152}
  ddp-synchronous: {<<: *ddp, input_sampling: synchronous}
  segments-pipelined: &segments {<<: *base, strategy: segments, segments: 8}
  segments-synchronous: {<<: *segments, input_sampling: synchronous}
columns: [input_stall, synchronisation, fusion_seconds, fusion_share]
plots:
  - {y: input_stall}
  - {y: synchronisation}
  - {y: fusion_share}
  - {y: psnr}
