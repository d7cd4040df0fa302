# The paper's rival residual CNN.
#   python train.py --config configs/fingerprint/residual.yaml --data DATA --workdir runs/fingerprint-residual
modality: fingerprint
seed: 0
network:
  kind: residual
augment:
  jitter: 0.2
  rotation: 15
  zoom: 0.1
  mirror: true
training:
  steps: 3000
  batch: 24
  learning_rate: 0.008
  weight_decay: 0.05
  checkpoint_every: 500
