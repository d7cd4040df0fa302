# The paper's second experiment: key points against the largest inscribed circle.
#   bioml sweep --config palm/sweeps/roi --data DATA --workdir runs/palm-roi
title: The two ROIs
base: palm/paper
set:
  protocol.repeats: 10
  protocol.enroll: 3
grid:
  roi.method: [keypoints, circle]
  projection.dimensions: [30, 70, 100, 130, 160, 190, 220]
