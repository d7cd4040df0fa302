# Ordinal code (Sun et al., 2005), matched by Hamming distance: a baseline.
#   python train.py --config configs/palm/ordinal.yaml --data DATA --workdir runs/palm-ordinal
modality: palm
seed: 0
features: ordinal
ordinal:
  across: 1.7
  along: 6.5
alignment:
  shift: 4  # cells of 4 pixels, each way
