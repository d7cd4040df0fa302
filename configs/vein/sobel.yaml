# The paper's baseline: a mask from Sobel edges, then maximum curvature.
#   python train.py --config configs/vein/sobel.yaml --data DATA --workdir runs/vein-sobel
modality: vein
seed: 0
finger:
  method: sobel
features: curvature
