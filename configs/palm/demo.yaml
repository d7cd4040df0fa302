# The paper's method on a few synthetic hands: small, quick and offline.
#   python train.py --config configs/palm/demo.yaml --workdir runs/palm-demo
modality: palm
seed: 0
synthetic:
  subjects: 24
  images: 6
projection:
  dimensions: 40
