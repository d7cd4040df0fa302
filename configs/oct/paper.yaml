# BM3D and the light 3D U-Net on 80^3 blocks, as published by Wang and others.
#   python train.py --config configs/oct/paper.yaml [--data DATA] --workdir runs/oct-paper
modality: oct
seed: 0
band:
  depth: 80
  bm3d: true
network:
  kind: light
  width: 32
blocks:
  side: 80
glands:
  threshold: otsu
  smallest: 120
training:
  steps: 2000
  batch: 4
  checkpoint_every: 100
