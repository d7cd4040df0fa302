# The paper's rival: a three-layer perceptron on the same 20 x 20 pixels.
#   python train.py --config configs/ear/perceptron.yaml --data DATA --workdir runs/ear-perceptron
modality: ear
seed: 0
method: perceptron
dimensions: 100
augment:
  rotation: 35
  zoom: 0.2
training:
  steps: 2000
  batch: 128
  learning_rate: 0.02
  weight_decay: 0.01
  checkpoint_every: 250
  patience: 4
