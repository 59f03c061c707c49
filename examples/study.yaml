# The examples beside our own splats. From the folder above: nerfcore run examples/study.yaml
plugins: [examples/huber_splats.py, examples/triplane.py, examples/feature_splats.py]
scenes:
  demo: {builtin: still-life}
runs:
  splats: {model: splat, preset: quick}
  huber: {model: huber_splats, preset: quick, huber_weight: 0.3}
  triplane: {model: triplane, preset: quick}
  features: {model: feature_splats, preset: quick}
