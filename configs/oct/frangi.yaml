# The older method that the paper names: a Frangi filter and a threshold.
#   python train.py --config configs/oct/frangi.yaml [--data DATA] --workdir runs/oct-frangi
modality: oct
seed: 0
network:
  kind: frangi
glands:
  threshold: 0.5
