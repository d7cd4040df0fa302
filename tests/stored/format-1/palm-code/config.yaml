modality: palm
seed: 0
data:
synthetic:
  subjects: 4
  images: 4
protocol:
  repeats:
  folds:
  enroll:
  pairs: probes
threshold:
  scores:
  fmr:
roi:
  method: keypoints
  side: 0.85
  offset: 0.22
features: code
lighting:
  enabled: true
  gamma: 0.2
  inner: 1.0
  outer: 2.0
  tau: 3.0
gabor:
  scales: 5
  orientations: 4
  sigma: 5.654866776461628
  k_max: 1.5707963267948966
  spacing: 1.4142135623730951
  stride: 32
projection:
  method: lle
  dimensions: 4
  neighbors: 3
  regularization: 0.05
  variance: 0.99
  shrinkage: 0.1
code:
  across: 1.7
  along: 5.0
  rotations:
  - 8.0
alignment:
  shift: 3
  stiffness: 4
