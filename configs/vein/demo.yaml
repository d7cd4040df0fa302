# The paper's method on a few synthetic fingers: small, quick and offline.
#   python train.py --config configs/vein/demo.yaml --workdir runs/vein-demo
modality: vein
seed: 0
synthetic:
  subjects: 16
  images: 4
