# A few steps of fine-tuning builtin:oct on small phantoms: quick and offline.
#   python train.py --config configs/oct/demo.yaml [--data DATA] --workdir runs/oct-demo
modality: oct
seed: 0
init_from: builtin:oct
synthetic:
  train: 4
  val: 1
  test: 4
  shape: [64, 160, 192]
band:
  depth: 64
  bm3d: false
glands:
  threshold: 0.6
  smallest: auto
  share: 0.37
  thin: 31
blocks:
  side: 32
  cross_entropy: 2.0
training:
  steps: 20
  batch: 2
  learning_rate: 0.0002
  checkpoint_every: 5
