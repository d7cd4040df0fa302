# Orientation codes matched across poses: the most accurate palm recipe. It needs no training.
#   python train.py --config configs/palm/best.yaml --data DATA --workdir runs/palm-best
modality: palm
seed: 0
features: code
code:
  kind: phases
  across: 1.7
  along: 3.5
  rotations: [7.5, 15, 24, 33]  # degrees, each way
  zooms: [1.12, 1.25]  # and their inverses
alignment:
  shift: 6
  stiffness: 5
