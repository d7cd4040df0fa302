# One, two and three iterations of routing, in each of the three capsule networks.
#   bioml sweep --config fingerprint/sweeps/routing --data DATA --workdir runs/fingerprint-routing
title: Routing iterations
grid:
  base: [fingerprint/paper, fingerprint/capsnet, fingerprint/matrix]
  network.routing: [1, 2, 3]
