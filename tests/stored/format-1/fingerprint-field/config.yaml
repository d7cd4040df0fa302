modality: fingerprint
seed: 0
data:
classes: 5
synthetic:
  train: 20
  val: 0
  test: 10
protocol:
  folds:
  by: finger
  against_capsnet: false
scan:
  side: 96
  crop: 80
  five_crops: false
network:
  kind: field
  widths:
  - 8
  - 8
  - 8
  - 8
  - 8
  attention: 64
  squash: global
  routing: 2
  members: 2
  mirrored: true
augment:
  rotation: 20.0
  zoom: 0.15
  jitter: 0.2
  mirror: true
loss:
  triplet: 0.02
  smoothing: 0.05
  second_label: 0.25
  label_noise: 0.0
training:
  steps: 20
  batch: 12
  learning_rate: 0.001
  schedule: cosine
  warmup: 50
  weight_decay: 0.05
  checkpoint_every: 1000
  patience:
  bfloat16: false
init_from:
