# A study: every run on every scene. Paths start at the folder in which you run it.
output: results
title: My study

scenes:
  # Photos or video, or a COLMAP, nerfstudio, Blender, LLFF or Mega-NeRF dataset.
  first: {path: captures/first, max_size: 1600}  # the longest side, in pixels
  # second: {path: captures/second.mp4}
  # third: {url: "https://example.org/third.zip"}
  # demo: {builtin: still-life}
# Or from a sheet, with the columns name, path and any other keys:
# scenes: scenes.csv

runs:
  # `quick` takes minutes on a laptop. The default, `full`, scores best. Both size themselves.
  splat: {model: splat, preset: quick}
  # ngp: {model: hashgrid, preset: quick, seeds: [0, 1, 2]}
  # wide: {model: splat, strategy: grendel, nodes: 2, ranks_per_node: 4, batch_size: 8}
  # tiled: {model: splat, strategy: segments, segments: auto, products: [lod], scenes: [first]}

# lpips: []  # spares a download of 800 MB
