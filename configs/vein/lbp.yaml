# SR-LS segmentation, then histograms of local binary patterns.
#   python train.py --config configs/vein/lbp.yaml --data DATA --workdir runs/vein-lbp
modality: vein
seed: 0
finger:
  method: sr-ls
features: lbp
