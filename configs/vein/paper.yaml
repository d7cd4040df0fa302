# SR-LS segmentation, then maximum curvature with Miura matching, as published.
#   python train.py --config configs/vein/paper.yaml --data DATA --workdir runs/vein-paper
modality: vein
seed: 0
finger:
  method: sr-ls
  sparse:
    subjects: 10
    centres: 10
    penalty: 0.1
  level_set:
    window: gaussian  # or disc
    sigma: 2  # on a canvas 160 pixels long
features: curvature  # or lbp
