# The paper's network on small synthetic prints: quick and offline.
#   python train.py --config configs/fingerprint/demo.yaml --workdir runs/fingerprint-demo
modality: fingerprint
seed: 0
synthetic:
  train: 300
  test: 100
scan:
  side: 256
  crop: 208
network:
  widths: [32, 32, 32, 32, 32]
  attention: 16
augment:
  rotation: 10
  mirror: true
training:
  steps: 800
  batch: 24
  learning_rate: 0.008
  checkpoint_every: 200
