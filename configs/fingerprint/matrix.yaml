# The paper's rival with matrix capsules and EM routing.
#   python train.py --config configs/fingerprint/matrix.yaml --data DATA --workdir runs/fingerprint-matrix
modality: fingerprint
seed: 0
network:
  kind: matrix
  routing: 1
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
