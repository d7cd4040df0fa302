# The paper's comparison: the light net, the dense net and Frangi, in three folds by finger.
#   bioml sweep --config oct/sweeps/networks [--data DATA] --workdir runs/oct-networks
title: Light, dense and Frangi
base: oct/paper
set:
  protocol.folds: 3
grid:
  network.kind: [light, dense, frangi]
