# The light U-Net without BM3D, trained for thin and thick scans.
#   python train.py --config configs/oct/best.yaml [--data DATA] --workdir runs/oct-best
modality: oct
seed: 0
synthetic:
  train: 360
  val: 12
  test: 40
band:
  depth: 64
  bm3d: false
glands:
  threshold: 0.6
  smallest: auto
blocks:
  side: 48
  thin: 0.3
  cross_entropy: 2.0
training:
  steps: 7000
  batch: 8
  learning_rate: 0.006
  weight_decay: 0.01
  checkpoint_every: 500
  bfloat16: true
