# The paper's first experiment: rank-1 against LLE's dimension, with and without the lighting chain.
#   bioml sweep --config palm/sweeps/dimensions --data DATA --workdir runs/palm-dimensions
title: Dimension and lighting
base: palm/paper
set:
  protocol.repeats: 10
  protocol.enroll: 3
grid:
  lighting.enabled: [true, false]
  projection.dimensions: [10, 30, 50, 70, 100, 130, 160, 190, 220, 250]
