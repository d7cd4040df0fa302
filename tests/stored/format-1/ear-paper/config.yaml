modality: ear
seed: 0
data:
synthetic:
  subjects: 5
  images: 2
protocol:
  repeats:
  folds:
  enroll:
  pairs: probes
threshold:
  scores:
  fmr:
method: paper
dimensions: 8
embedding:
  backbone: facebook/dinov2-small
  size:
  - 168
  - 98
  tuned: 6
  margin: 0.2
  scale: 20.0
detection:
  backbone: timm/resnet18.a1_in1k
detector:
least_score: 0.5
probe_rotation: 0.0
augment:
  rotation: 10.0
  zoom: 0.1
  colour: 0.1
  mirror: false
training:
  steps: 50
  batch: 12
  learning_rate: 0.02
  schedule: cosine
  warmup: 50
  weight_decay: 0.0
  checkpoint_every: 1000
  patience:
  bfloat16: false
