# The paper's grid: the probes' rotation against the dimension, for both networks.
#   bioml sweep --config ear/sweeps/rotations --data DATA --workdir runs/ear-rotations
title: Rotation and dimension
base: ear/paper
grid:
  method: [paper, perceptron]
  probe_rotation: [5, 15, 25, 35]
  dimensions: [10, 20, 30, 40, 50, 60, 70, 80, 90, 100]
