# Orientation codes under elastic alignment: the most accurate palm recipe. It needs no training.
#   python train.py --config configs/palm/best.yaml --data DATA --workdir runs/palm-best
modality: palm
seed: 0
features: code
code:
  across: 1.7
  along: 5.0
  rotations: [8]  # degrees, each way
alignment:
  shift: 3
  stiffness: 4
