# A small CNN that learns local descriptors, for sensors or bands that codes cannot bridge.
#   python train.py --config configs/palm/embedding.yaml --data DATA --workdir runs/palm-embedding
modality: palm
seed: 0
features: embedding
embedding:
  shift: 2
  loss: supcon
  scale: 25
augment:
  rotation: 1
  shift: 0.008
training:
  steps: 800
  batch: 48
  weight_decay: 0.05
  checkpoint_every: 200
