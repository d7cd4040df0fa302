# Gabor wavelets and LLE, as published by Xia and Chen.
#   python train.py --config configs/palm/paper.yaml --data DATA --workdir runs/palm-paper
modality: palm
seed: 0
roi:
  method: keypoints
features: gabor
lighting:
  gamma: 0.2
  inner: 1.0
  outer: 2.0
  tau: 3.0
gabor:
  scales: 5
  orientations: 4
  sigma: 5.654866776461628  # 1.8 pi
  stride: 4  # 1 keeps all 327,680 values
projection:
  method: lle
  neighbors: 8
  dimensions: 190
  regularization: 0.05
