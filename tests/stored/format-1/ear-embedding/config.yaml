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
method: embedding
dimensions: 100
embedding:
  backbone: dino
  size:
  - 56
  - 42
  tuned: 1
  margin: 0.2
  scale: 20.0
detection:
  backbone: timm/resnet18.a1_in1k
detector:
least_score: 0.5
probe_rotation: 0.0
augment:
  rotation: 20.0
  zoom: 0.3
  colour: 0.3
  mirror: true
training:
  steps: 3
  batch: 12
  learning_rate: 0.0002
  schedule: cosine
  warmup: 30
  weight_decay: 0.05
  checkpoint_every: 1000
  patience:
  bfloat16: false
