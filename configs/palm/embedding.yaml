# A small CNN that learns local descriptors, for sensors or bands that codes cannot bridge.
#   python train.py --config configs/palm/embedding.yaml --data DATA --workdir runs/palm-embedding
modality: palm
seed: 0
features: embedding
embedding:
  shift: 1
  loss: supcon
  scale: 20
augment:
  rotation: 2
  shift: 0.015
training:
  steps: 1500
  batch: 48
  weight_decay: 0.05
  checkpoint_every: 250
