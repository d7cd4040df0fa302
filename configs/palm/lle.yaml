# A baseline of the paper: LLE of the lighting-corrected pixels.
#   python train.py --config configs/palm/lle.yaml --data DATA --workdir runs/palm-lle
modality: palm
seed: 0
features: pixels
projection:
  method: lle
  neighbors: 8
  dimensions: 190
