# Three orientation-field networks, fine-tuned from builtin:fingerprint, with calibration.
#   python train.py --config configs/fingerprint/best.yaml --data DATA --workdir runs/fingerprint-best
modality: fingerprint
seed: 0
classes: 5
init_from: builtin:fingerprint
network:
  kind: field
  widths: [32, 48, 80, 128]
  members: 3
  mirrored: true
augment:
  rotation: 20
  zoom: 0.15
  jitter: 0.2
  mirror: true
loss:
  smoothing: 0.05
  second_label: 0.25
training:
  steps: 600
  batch: 32
  learning_rate: 0.001
  weight_decay: 0.05
  checkpoint_every: 200
