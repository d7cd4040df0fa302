# The network of `best`, on synthetic prints alone. This made builtin:fingerprint.
#   python train.py --config configs/fingerprint/pretrain.yaml --workdir runs/fingerprint-pretrain
modality: fingerprint
seed: 0
synthetic:
  train: 5000
  val: 300
  test: 500
network:
  kind: field
  widths: [32, 48, 80, 128]
  mirrored: true
augment:
  rotation: 20
  zoom: 0.2
  jitter: 0.25
  mirror: true
loss:
  smoothing: 0.1
training:
  steps: 3000
  batch: 32
  learning_rate: 0.003
  weight_decay: 0.05
  warmup: 100
  checkpoint_every: 500
