# Principal curvature (Choi et al., 2009) with Miura's matching: a baseline.
#   python train.py --config configs/vein/principal_curvature.yaml --data DATA --workdir runs/vein-principal_curvature
modality: vein
seed: 0
finger:  # the ROI of vein/best
  method: edges
  unroll: 69
features: principal_curvature
principal_curvature:
  sigma: 2.8
  faintest: 0.005
