# A baseline of the paper: PCA of the lighting-corrected pixels, keeping 99% of the variance.
#   python train.py --config configs/palm/pca.yaml --data DATA --workdir runs/palm-pca
modality: palm
seed: 0
features: pixels
projection:
  method: pca
  variance: 0.99
  dimensions: null
