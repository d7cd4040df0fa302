modality: ear
seed: 0
data:
synthetic:
  subjects: 15
  images: 3
protocol:
  repeats:
  folds:
  enroll:
  pairs: probes
threshold:
  scores:
  fmr:
method: detector
dimensions: 100
embedding:
  backbone: facebook/dinov2-small
  size:
  - 168
  - 98
  tuned: 6
  margin: 0.2
  scale: 20.0
detection:
  backbone: resnet
detector:
least_score: 0.4
probe_rotation: 0.0
augment:
  rotation: 35.0
  zoom: 0.35
  colour: 0.25
  mirror: true
training:
  steps: 150
  batch: 8
  learning_rate: 0.01
  schedule: cosine
  warmup: 50
  weight_decay: 0.01
  checkpoint_every: 1000
  patience:
  bfloat16: false
