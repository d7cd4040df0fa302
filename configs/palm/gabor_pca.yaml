# A baseline of the paper: PCA of Gabor magnitudes, keeping 99% of the variance.
#   python train.py --config configs/palm/gabor_pca.yaml --data DATA --workdir runs/palm-gabor_pca
modality: palm
seed: 0
features: gabor
projection:
  method: pca
  variance: 0.99
  dimensions: null
