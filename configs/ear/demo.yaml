# The paper's network on a few synthetic ears: small, quick and offline.
#   python train.py --config configs/ear/demo.yaml --workdir runs/ear-demo
modality: ear
seed: 0
method: paper
dimensions: 40
augment:
  rotation: 10
training:
  steps: 600
  batch: 64
  learning_rate: 0.02
  checkpoint_every: 300
