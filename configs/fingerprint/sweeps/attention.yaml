# The number of attention capsules in each of the two layers.
#   bioml sweep --config fingerprint/sweeps/attention --data DATA --workdir runs/fingerprint-attention
title: Attention capsules
base: fingerprint/paper
grid:
  network.attention: [32, 64, 128]
