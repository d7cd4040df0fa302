# A hybrid, not the paper's: SR-LS's contour, traced along the lines of the classical edge finder.
#   python train.py --config configs/vein/guided.yaml --data DATA --workdir runs/vein-guided
modality: vein
seed: 0
finger:
  method: sr-ls
  guided: true
features: curvature
