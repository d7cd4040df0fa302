# The paper's front end, a sigmoid embedding, and one output a person.
#   python train.py --config configs/ear/paper.yaml --data DATA --workdir runs/ear-paper
modality: ear
seed: 0
method: paper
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
