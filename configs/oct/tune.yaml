# Fine-tuning that suits a CPU. On varied phantoms, and from a run of oct/best, it makes builtin:oct.
#   python train.py --config configs/oct/tune.yaml [--data DATA] --workdir runs/oct-tune
modality: oct
seed: 1
init_from: builtin:oct
synthetic:
  train: 240
  val: 0
  test: 40
  shape: [64, 160, 192]
  varied: 0.8
band:
  depth: 64
  bm3d: false
glands:
  threshold: 0.6
  smallest: auto
  share: 0.37
  thin: 31
blocks:
  side: 48
  thin: 0.3
  cross_entropy: 10.0
  freeze_norm: true
training:
  steps: 2400
  batch: 2
  learning_rate: 0.001
  checkpoint_every: 200
