# Robust line orientation code (Jia et al., 2008), matched pixel to area: a baseline.
#   python train.py --config configs/palm/rloc.yaml --data DATA --workdir runs/palm-rloc
modality: palm
seed: 0
features: rloc
rloc:
  length: 24  # the paper has 16
  width: 5  # and 4
alignment:
  shift: 4  # cells of 4 pixels, each way
