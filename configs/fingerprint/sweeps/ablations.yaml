# Attention capsules and the global squash, each on and off.
#   bioml sweep --config fingerprint/sweeps/ablations --data DATA --workdir runs/fingerprint-ablations
title: Attention and global squash
base: fingerprint/paper
set:
  protocol.folds: 5
grid:
  network.squash: [usual, global]
  network.attention: [0, 64]
