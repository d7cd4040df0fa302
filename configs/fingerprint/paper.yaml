# Caps-FingerNet as published; classes=4 merges the arches.
#   python train.py --config configs/fingerprint/paper.yaml --data DATA --workdir runs/fingerprint-paper
modality: fingerprint
seed: 0
classes: 5
scan:
  side: 512
  crop: 400
network:
  kind: capsules
  attention: 64
  squash: global
  routing: 2
augment:
  jitter: 0.2
  rotation: 15  # This and the next two are ours: the paper had more prints.
  zoom: 0.1
  mirror: true
loss:
  triplet: 0.02
training:
  steps: 3000
  batch: 24
  learning_rate: 0.008
  weight_decay: 0.05
  checkpoint_every: 500
