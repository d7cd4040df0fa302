# The paper's rival CapsNet: no attention capsules, the usual squash, no triplets.
#   python train.py --config configs/fingerprint/capsnet.yaml --data DATA --workdir runs/fingerprint-capsnet
modality: fingerprint
seed: 0
network:
  kind: capsules
  attention: 0
  squash: usual
  routing: 2
augment:
  jitter: 0.2
  rotation: 15
  zoom: 0.1
  mirror: true
loss:
  triplet: 0
training:
  steps: 3000
  batch: 24
  learning_rate: 0.008
  weight_decay: 0.05
  checkpoint_every: 500
