# The paper's baseline: the same U-Net with dense convolutions.
#   python train.py --config configs/oct/dense.yaml [--data DATA] --workdir runs/oct-dense
modality: oct
seed: 0
network:
  kind: dense
training:
  steps: 2000
  batch: 4
  checkpoint_every: 100
