# Two scenes of the public benchmarks at a quarter of their size, for two cores. At this size the
# scores cannot be compared with published ones. It downloads about 2 GB.
title: Public benchmarks, on two cores
output: results/benchmarks-small
lpips: []
scenes:
  lego:
    url: "https://drive.usercontent.google.com/download?id=18JxhpWD-4ZmuFKLzKlAw-w5PpzZxXOcG&confirm=t"
    sha256: f01fd1b4ab045b0d453917346f26f898657bb5bec4834b95fdad1f361826e45e
    path: lego
    max_size: 200
  mutant: {url: "https://www.dropbox.com/s/0bf6fl0ye2vz3vr/data.zip?dl=1", path: mutant, max_size: 200}
runs:
  splat: {model: splat, preset: quick, scenes: [lego]}
  hashgrid: {model: hashgrid, preset: quick}
  dynamic: {model: dynamic, preset: quick, scenes: [mutant]}
plots: [{y: psnr}]
