# Repeated line tracking (Miura et al., 2004) with Miura's matching: a baseline.
#   python train.py --config configs/vein/repeated_lines.yaml --data DATA --workdir runs/vein-repeated_lines
modality: vein
seed: 0
finger:  # the ROI of vein/best
  method: edges
  unroll: 69
features: repeated_lines
repeated_lines:
  reach: 5
  tracks: 3000
