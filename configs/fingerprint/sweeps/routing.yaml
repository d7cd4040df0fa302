# One, two and three iterations of routing.
#   bioml sweep --config fingerprint/sweeps/routing --data DATA --workdir runs/fingerprint-routing
title: Routing iterations
base: fingerprint/paper
set:
  training.steps: 800  # a size for two CPU cores
  training.checkpoint_every: 200
grid:
  network.routing: [1, 2, 3]
