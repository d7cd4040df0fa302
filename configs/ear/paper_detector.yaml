# The paper's 20 x 20 window classifier, scanned over a pyramid.
#   python train.py --config configs/ear/paper_detector.yaml --data DATA --workdir runs/ear-paper_detector
modality: ear
seed: 0
method: windows
augment:
  rotation: 35
training:
  steps: 3000
  batch: 256
  learning_rate: 0.03
  weight_decay: 0.03
  checkpoint_every: 250
  patience: 4
