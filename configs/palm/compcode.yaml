# Competitive code (Kong and Zhang, 2004), matched by angular distance: a baseline.
#   python train.py --config configs/palm/compcode.yaml --data DATA --workdir runs/palm-compcode
modality: palm
seed: 0
features: compcode
compcode:
  wavelength: 14  # pixels
  bandwidth: 1.5  # octaves
alignment:
  shift: 4  # cells of 4 pixels, each way
