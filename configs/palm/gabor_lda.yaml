# A baseline of the paper: LDA of Gabor magnitudes.
#   python train.py --config configs/palm/gabor_lda.yaml --data DATA --workdir runs/palm-gabor_lda
modality: palm
seed: 0
features: gabor
projection:
  method: lda
  dimensions: null
