modality: vein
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
finger:
  method: edges
  unroll: 69.0
  sparse:
    subjects: 10
    centres: 10
    penalty: 0.1
    cost: 1.0
  level_set:
    window: gaussian
    sigma: 2.0
    length: 65.025
    iterations: 50
features: lines
curvature:
  sigma: 2.0
  thickness: 2
lbp:
  radius: 4.0
  cell: 32
lines:
  across: 1.2
  along: 4.5
alignment:
  across: 36
  along: 20
  stiffness: 4.0
  both_ways: true
