modality: oct
seed: 0
data:
axes: yzx
synthetic:
  train: 1
  val: 0
  test: 1
  shape:
  - 32
  - 120
  - 128
protocol:
  folds:
band:
  depth: 64
  bm3d: false
network:
  kind: light
  width: 32
glands:
  threshold: 0.6
  smallest: auto
blocks:
  side: 32
  thin: 0.0
  cross_entropy: 2.0
training:
  steps: 1
  batch: 2
  learning_rate: 0.0002
  schedule: cosine
  warmup: 50
  weight_decay: 0.0
  checkpoint_every: 5
  patience:
  bfloat16: false
init_from: builtin:oct
