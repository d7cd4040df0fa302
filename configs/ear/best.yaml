# DINOv2, fine-tuned with a margin loss. Add detector=RUN to take whole photos.
#   python train.py --config configs/ear/best.yaml --data DATA --workdir runs/ear-best
modality: ear
seed: 0
method: embedding
embedding:
  backbone: facebook/dinov2-small  # or a folder with its model.safetensors
  size: [168, 98]
  tuned: 6
augment:
  rotation: 20
  zoom: 0.3
  colour: 0.3
  mirror: true
training:
  steps: 400
  batch: 24
  learning_rate: 0.0002
  warmup: 30
  weight_decay: 0.05
  checkpoint_every: 200
