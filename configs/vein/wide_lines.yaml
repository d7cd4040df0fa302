# The wide line detector (Huang et al., 2010) with Miura's matching: a baseline.
#   python train.py --config configs/vein/wide_lines.yaml --data DATA --workdir runs/vein-wide_lines
modality: vein
seed: 0
finger:  # the ROI of vein/best
  method: edges
  unroll: 69
features: wide_lines
wide_lines:
  radius: 8
  share: 0.33
