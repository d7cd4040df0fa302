# An ear detector for ordinary photos, on a pretrained ResNet. DATA needs masks.
#   python train.py --config configs/ear/detector.yaml --data DATA --workdir runs/ear-detector
modality: ear
seed: 0
method: detector
detection:
  backbone: timm/resnet18.a1_in1k  # or a folder with its model.safetensors
augment:
  zoom: 0.35
  colour: 0.25
  mirror: true
training:
  steps: 1200
  batch: 16
  learning_rate: 0.001
  weight_decay: 0.01
  checkpoint_every: 300
