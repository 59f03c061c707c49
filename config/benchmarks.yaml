# The public benchmarks, for a cluster. The datasets are their authors', under their own terms, and
# take tens of gigabytes.
title: Public benchmarks
output: results/benchmarks
downloads: results/downloads
scenes:
  bicycle: &m360
    url: https://storage.googleapis.com/gresearch/refraw360/360_v2.zip
    protocol: mipnerf360
    path: bicycle
  bonsai: {<<: *m360, path: bonsai}
  counter: {<<: *m360, path: counter}
  garden: {<<: *m360, path: garden}
  kitchen: {<<: *m360, path: kitchen}
  room: {<<: *m360, path: room}
  stump: {<<: *m360, path: stump}
  chair: &blender
    url: "https://drive.usercontent.google.com/download?id=18JxhpWD-4ZmuFKLzKlAw-w5PpzZxXOcG&confirm=t"
    sha256: f01fd1b4ab045b0d453917346f26f898657bb5bec4834b95fdad1f361826e45e
    protocol: blender
    path: chair
  drums: {<<: *blender, path: drums}
  ficus: {<<: *blender, path: ficus}
  hotdog: {<<: *blender, path: hotdog}
  lego: {<<: *blender, path: lego}
  materials: {<<: *blender, path: materials}
  mic: {<<: *blender, path: mic}
  ship: {<<: *blender, path: ship}
  moving-bouncingballs: &dnerf
    url: "https://www.dropbox.com/s/0bf6fl0ye2vz3vr/data.zip?dl=1"
    protocol: dnerf
    path: bouncingballs
  moving-hellwarrior: {<<: *dnerf, path: hellwarrior}
  moving-hook: {<<: *dnerf, path: hook}
  moving-jumpingjacks: {<<: *dnerf, path: jumpingjacks}
  moving-lego: {<<: *dnerf, path: lego}
  moving-mutant: {<<: *dnerf, path: mutant}
  moving-standup: {<<: *dnerf, path: standup}
  moving-trex: {<<: *dnerf, path: trex}
  rubble:
    url: https://storage.cmusatyalab.org/mega-nerf-data/rubble-pixsfm.tgz
    protocol: meganerf
  building:
    url: https://storage.cmusatyalab.org/mega-nerf-data/building-pixsfm.tgz
    protocol: meganerf
runs:
  splat: &still
    model: splat
    scenes: [bicycle, bonsai, counter, garden, kitchen, room, stump,
             chair, drums, ficus, hotdog, lego, materials, mic, ship]
  paper: {<<: *still, preset: paper}
  mcmc: {<<: *still, preset: paper, densify: mcmc, max_gaussians: 1000000}
  hashgrid: {<<: *still, model: hashgrid}
  dynamic:
    model: dynamic
    scenes: [moving-bouncingballs, moving-hellwarrior, moving-hook, moving-jumpingjacks,
             moving-lego, moving-mutant, moving-standup, moving-trex]
  grendel:
    {model: splat, strategy: grendel, nodes: 2, ranks_per_node: 4, batch_size: 16, steps: 200000,
     max_gaussians: 20000000, scenes: [rubble, building]}
lpips: [vgg, alex, vgg_legacy]
plots: [{y: psnr}]
published:
  - {method: gsplat, scenes: "Mip-NeRF 360, these 7", psnr: 29.00, source: "nerfstudio-project/gsplat, docs/source/tests/eval.rst"}
  - {method: "gsplat, MCMC, 1M", scenes: "Mip-NeRF 360, these 7", psnr: 29.18, source: the same}
  - {method: "NerfAcc, proposals", scenes: "Mip-NeRF 360, these 7", psnr: 27.58, source: "nerfacc, docs/source/examples/static/ngp.rst"}
  - {method: "NerfAcc, Instant-NGP", scenes: "Blender, all 8", psnr: 33.11, source: the same}
  - {method: "NerfAcc, T-NeRF", scenes: "D-NeRF, all 8", psnr: 32.22, source: "nerfacc, docs/source/examples/dynamic/tnerf.rst"}
  - {method: "CLM, 28M", scenes: "Rubble, at 4K and whole views", psnr: 26.75, source: "nyu-systems/CLM-GS, release_scripts/rubble4k_README.md"}
